// Slicing, reinterpreting and reshaping a contiguous array.

#include <algorithm>
#include <span>

#include "bindings/buffer.h"

namespace berth::python {
namespace {

// The part of `array` that starts at `offset`, with the given type and shape.
Array PartOf(const Array& array, size_t offset, const ElementType& type,
             Shape shape) {
  Array part = array;
  part.type = &type;
  part.shape = std::move(shape);
  part.nbytes = BytesOf(type, part.shape);
  part.bytes = array.bytes.Slice(offset, part.nbytes);
  return part;
}

}  // namespace

Array SliceArray(const Array& array, nb::handle index) {
  if (array.shape.empty())
    RaiseInvalid("a buffer with no axes cannot be sliced");
  const int64_t length = array.shape.front();
  Shape shape = array.shape;
  int64_t first = 0;
  if (nb::isinstance<nb::slice>(index)) {
    const auto [start, stop, step, count] =
        nb::borrow<nb::slice>(index).compute(length);
    if (step != 1) RaiseInvalid("the slice's step is %d, and must be 1", step);
    first = start;
    shape.front() = static_cast<int64_t>(count);
  } else {
    if (PyIndex_Check(index.ptr()) == 0)
      RaiseWrongType("the index", "an integer or a slice of the first axis",
                     index);
    first = ToInteger("the index", index, INT64_MIN);
    if (first < -length || first >= length) {
      RaiseStatus(absl::OutOfRangeError(absl::StrFormat(
          "index %d is out of range for %s", first, array.Describe())));
    }
    if (first < 0) first += length;
    shape.erase(shape.begin());
  }
  Shape skipped = array.shape;
  skipped.front() = first;
  return PartOf(array, BytesOf(*array.type, skipped), *array.type,
                std::move(shape));
}

Array ViewArrayAs(const Array& array, nb::handle dtype) {
  const ElementType& type = ToType(dtype);
  if (&type == array.type) return array;
  Shape shape = array.shape;
  const size_t row_bytes =
      shape.empty() ? array.nbytes : BytesOf(*array.type, {&shape.back(), 1});
  if (type.bytes == 0 || row_bytes % type.bytes != 0 ||
      (shape.empty() && row_bytes != type.bytes)) {
    RaiseInvalid("%s cannot be viewed as %s: its last axis has %d bytes",
                 array.Describe(), type.name, row_bytes);
  }
  if (!shape.empty())
    shape.back() = static_cast<int64_t>(row_bytes / type.bytes);
  const internal::View aligned =
      ViewOf(array.bytes).Cast(type.bytes, type.bytes);
  if (!aligned.ok()) RaiseStatus(aligned.status());
  return PartOf(array, 0, type, std::move(shape));
}

Array ReshapeArray(const Array& array, const nb::args& shape) {
  const bool is_one_sequence =
      shape.size() == 1 && PySequence_Check(shape[0].ptr()) != 0;
  const nb::handle given =
      is_one_sequence ? nb::handle(shape[0]) : nb::handle(shape);
  Shape sizes;
  for (const nb::handle size : given)
    sizes.push_back(ToInteger("a dimension", size, -1));
  const ElementType& byte = *FindType("uint8");
  const size_t elements = BytesOf(byte, array.shape);
  if (const auto unknown = std::ranges::find(sizes, -1);
      unknown != sizes.end()) {
    *unknown = 1;
    *unknown = static_cast<int64_t>(elements /
                                    std::max<size_t>(BytesOf(byte, sizes), 1));
  }
  if (BytesOf(byte, sizes) != elements) {
    RaiseInvalid("%s has %d elements, and cannot be reshaped to %s",
                 array.Describe(), elements, nb::repr(given).c_str());
  }
  return PartOf(array, 0, *array.type, std::move(sizes));
}

}  // namespace berth::python
