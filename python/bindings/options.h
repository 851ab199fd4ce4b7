// Reads the keywords that berth/typing.py describes into Berth's structs.

#ifndef BERTH_PYTHON_OPTIONS_H_
#define BERTH_PYTHON_OPTIONS_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "berth/options.h"
#include "berth/placement.h"
#include "bindings/arguments.h"
#include "bindings/callback.h"

namespace berth::python {

// Adds the Python functions in the options to `callbacks`.
Options ReadServiceOptions(Keywords& keywords, Callbacks& callbacks);

// AllocateOptions, and the Python strings that they refer to.
class AllocateKeywords {
 public:
  // `owner` is the Service or Cluster that is asked.
  AllocateKeywords(nb::handle owner, nb::kwargs keywords);

  const AllocateOptions& operator*() const { return options_; }

 private:
  Keywords keywords_;
  AllocateOptions options_;
};

// The signature of a method that takes `arguments` and then AllocateKeywords,
// and returns a future of `result`. nanobind cannot annotate **options itself.
nb::sig AllocateSignature(const char* method, const std::string& arguments,
                          const char* result);
inline constexpr char kShapeAndDType[] =
    "shape: berth.typing.Shape, dtype: berth.typing.DType = 'uint8'";
inline constexpr char kGroupArguments[] =
    "shapes: collections.abc.Iterable[berth.typing.Shape], dtype: "
    "berth.typing.DType = 'uint8', *, spread: berth.typing.Spread";

Spread ToSpread(std::string_view spread);

using PriorityArgument = Annotated<"berth.typing.Priority">;

// Leaves `after` unset.
CopyOptions ToCopyOptions(const PriorityArgument& priority,
                          std::optional<double> deadline, double wait_for_room);

}  // namespace berth::python

#endif  // BERTH_PYTHON_OPTIONS_H_
