// Element types and shapes, under the names that NumPy and PyTorch use.

#ifndef BERTH_PYTHON_DTYPE_H_
#define BERTH_PYTHON_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "berth/internal/tensor.h"
#include "bindings/arguments.h"

namespace berth::python {

using Shape = absl::InlinedVector<int64_t, 4>;
using ShapeArgument = Annotated<"berth.typing.Shape">;
using DTypeArgument = Annotated<"berth.typing.DType">;

// There is one object for each type, so types are compared by address.
struct ElementType {
  const char* name;
  // 0 if elements are packed in blocks, as in a quantised type.
  size_t bytes;
  // Null if checkpoints, or the buffer protocol, have no such type.
  const char* checkpoint_name;
  const char* buffer_format;
  // Meaningless for a packed type.
  internal::TensorCode dlpack_code;

  internal::TensorElement dlpack() const {
    return {dlpack_code, static_cast<uint8_t>(bytes * 8)};
  }
};

// These return null if there is no such type.
const ElementType* FindType(std::string_view name);
const ElementType* FindType(internal::TensorElement dlpack);
// `kind` is as in NumPy: one of "biufc".
const ElementType* FindType(char kind, size_t bytes);
// `checkpoint_name` must be one that a Checkpoint has given.
const ElementType& TypeOfTensor(const std::string& checkpoint_name);

// Reads a name, or the dtype object of NumPy, PyTorch or a similar library.
const ElementType& ToType(nb::handle dtype);
// The type's `typestr` in __cuda_array_interface__, if it has one.
std::optional<std::string> TypeString(const ElementType& type);

// Reads a sequence of sizes, an element count, or a size such as "20GiB".
Shape ToShape(nb::handle shape, const ElementType& type);
nb::tuple ToTuple(std::span<const int64_t> numbers);
// Raises if a size is negative or the bytes overflow.
size_t BytesOf(const ElementType& type, std::span<const int64_t> shape);
// For messages: "float32[2, 3]".
std::string Describe(const ElementType& type, std::span<const int64_t> shape);

// The type and shape of a buffer that has been requested.
struct Layout {
  Layout(nb::handle requested_shape, nb::handle dtype)
      : type(&ToType(dtype)),
        shape(ToShape(requested_shape, *type)),
        bytes(BytesOf(*type, shape)) {}

  const ElementType* type;
  Shape shape;
  size_t bytes;
};

}  // namespace berth::python

#endif  // BERTH_PYTHON_DTYPE_H_
