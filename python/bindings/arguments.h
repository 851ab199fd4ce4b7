// Reads Python arguments. Each function raises an error that names the
// argument.

#ifndef BERTH_PYTHON_ARGUMENTS_H_
#define BERTH_PYTHON_ARGUMENTS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>   // IWYU pragma: export
#include <nanobind/stl/map.h>          // IWYU pragma: export
#include <nanobind/stl/optional.h>     // IWYU pragma: export
#include <nanobind/stl/pair.h>         // IWYU pragma: export
#include <nanobind/stl/string.h>       // IWYU pragma: export
#include <nanobind/stl/string_view.h>  // IWYU pragma: export
#include <nanobind/stl/vector.h>       // IWYU pragma: export

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "bindings/errors.h"

namespace berth::python {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

template <size_t N>
struct Annotation {
  // NOLINTNEXTLINE(google-explicit-constructor): for Annotated<"int">.
  constexpr Annotation(const char (&literal)[N]) {
    std::copy_n(literal, N, text);
  }
  char text[N] = {};
};

// Any object, which signatures and stubs show with the given annotation.
// nanobind's own conversions cannot say what is wrong with a value.
template <Annotation annotation>
class Annotated : public nb::object {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): nanobind's name.
  static constexpr auto Name = nb::detail::const_name(annotation.text);
  static bool check_(nb::handle /*object*/) { return true; }

  using nb::object::object;
  explicit Annotated(nb::object value) : nb::object(std::move(value)) {}
};

using SizeArgument = Annotated<"berth.typing.Size">;

// An integer, or a string such as "20GiB".
uint64_t ToSize(const char* what, nb::handle size);
// Refuses a single string, whose characters would be read as sizes.
nb::list ListOfSizes(const nb::iterable& sizes);
// Seconds, which may be infinite.
absl::Duration ToDuration(const char* what, double seconds);
// No limit if unset.
absl::Duration ToTimeout(const char* what, std::optional<double> seconds);
// The time that is `seconds` from now. No deadline if unset.
absl::Time ToDeadline(std::optional<double> seconds);

// An object with __index__, from `least` to `most`.
int64_t ToInteger(const char* what, nb::handle value, int64_t least,
                  int64_t most = std::numeric_limits<int64_t>::max());

// Returns the position of `value` in `names`.
size_t FindChoice(const char* what, std::string_view value,
                  std::initializer_list<std::string_view> names);
// `names` must be in the order of the enumerators.
template <typename Enum>
Enum ToChoice(const char* what, std::string_view value,
              std::initializer_list<std::string_view> names) {
  return static_cast<Enum>(FindChoice(what, value, names));
}

// Reads a call's **options. Each Read leaves its output alone if the keyword is
// absent or None.
class Keywords {
 public:
  explicit Keywords(nb::kwargs keywords) : keywords_(std::move(keywords)) {}

  // Null if the keyword is absent or None.
  nb::handle Find(const char* name);

  void Read(const char* name, bool& into);
  void Read(const char* name, absl::Duration& into);
  // The text is valid as long as this object.
  void Read(const char* name, std::string_view& into);
  void Read(const char* name, std::string& into);
  template <std::integral Integer>
  void Read(const char* name, Integer& into) {
    using Limits = std::numeric_limits<Integer>;
    constexpr auto kMost = std::min<uint64_t>(Limits::max(), INT64_MAX);
    if (const nb::handle value = Find(name))
      into = static_cast<Integer>(ToInteger(name, value, Limits::min(), kMost));
  }
  void ReadSize(const char* name, uint64_t& into);

  // Raises if there is a keyword that nothing has asked for.
  void CheckAllRead() const;

 private:
  const nb::kwargs keywords_;
  std::vector<const char*> known_;
  size_t found_ = 0;
};

}  // namespace berth::python

#endif  // BERTH_PYTHON_ARGUMENTS_H_
