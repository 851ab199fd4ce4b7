#ifndef BERTH_PYTHON_BUFFER_H_
#define BERTH_PYTHON_BUFFER_H_

#include <vector>

#include "berth/any_buffer.h"
#include "berth/owner.h"
#include "bindings/array.h"
#include "bindings/service.h"

namespace berth::python {

// The Python class Buffer: a contiguous array in device or host memory.
struct PyBuffer : PyArray {
  PyBuffer(ServiceRef owning_service, const Bytes& bytes,
           const ElementType& type, Shape shape);
  PyBuffer(const PyBuffer& whole, Array part)
      : PyArray{std::move(part)},
        service(whole.service),
        managed(whole.managed) {}
  PyBuffer(PyBuffer&&) = default;
  ~PyBuffer();

  // Invalid for host memory.
  Device device() const;
  void Traverse(GcVisitor& visit) const { visit(service); }

  ServiceRef service;
  // Whether an export of a spillable buffer keeps it resident.
  bool managed = true;
  // Set once __cuda_array_interface__ has been read. That protocol's consumers
  // keep this object alive, and do not say when they have finished.
  Owner exported;
};

using BuffersArgument = Annotated<"berth.typing.Buffers">;

// Reads a Buffer, an iterable of them, or a mapping whose values they are.
std::vector<Bytes> ToBufferList(const char* what, nb::handle buffers,
                                bool written);

template <typename Handle>
std::vector<Handle> ToHandles(const std::vector<Bytes>& buffers) {
  return {buffers.begin(), buffers.end()};
}

// `array[index]`, `array.view(dtype)` and `array.reshape(*shape)`.
Array SliceArray(const Array& array, nb::handle index);
Array ViewArrayAs(const Array& array, nb::handle dtype);
Array ReshapeArray(const Array& array, const nb::args& shape);

// Defines what Buffer and RemoteBuffer share. `Self(whole, part)` makes a view.
template <typename Self, typename Class>
void BindViews(Class& type) {
  type.def_prop_ro(
          "shape",
          [](const Self& self) {
            return Annotated<"tuple[int, ...]">(ToTuple(self.array.shape));
          },
          "The size of each axis, outermost first.")
      .def_prop_ro(
          "dtype", [](const Self& self) { return self.array.type->name; },
          "The element type's name, such as \"float32\".")
      .def_prop_ro(
          "nbytes", [](const Self& self) { return self.array.nbytes; },
          "The size in bytes.")
      .def("__len__",
           [](const Self& self) {
             if (self.array.shape.empty())
               RaiseNamed("InvalidTypeError",
                          "a buffer with no axes has no length");
             return self.array.shape.front();
           })
      .def(
          "__getitem__",
          [](const Self& self,
             const Annotated<"typing.SupportsIndex | slice">& index) {
            return Self(self, SliceArray(self.array, index));
          },
          "index"_a,
          "A row, or a range of rows, that shares this buffer's memory.")
      .def(
          "view",
          [](const Self& self, const DTypeArgument& dtype) {
            return Self(self, ViewArrayAs(self.array, dtype));
          },
          "dtype"_a,
          "The same bytes as another dtype. The last axis changes to fit.")
      .def(
          "reshape",
          [](const Self& self, const nb::args& shape) {
            return Self(self, ReshapeArray(self.array, shape));
          },
          nb::sig("def reshape(self, *shape: int | "
                  "collections.abc.Sequence[int]) -> typing.Self"),
          "The same elements in another shape. One size may be -1.");
}

}  // namespace berth::python

#endif  // BERTH_PYTHON_BUFFER_H_
