// Shares a Buffer with other libraries, without a copy.

#ifndef BERTH_PYTHON_EXPORT_ARRAY_H_
#define BERTH_PYTHON_EXPORT_ARRAY_H_

#include <nanobind/nanobind.h>

#include <optional>
#include <utility>

#include "bindings/buffer.h"

namespace berth::python {

using IntPair = std::pair<int, int>;

// __dlpack_device__ and __dlpack__.
IntPair DLPackDeviceOf(const PyBuffer& buffer);
nb::object ExportDLPack(const PyBuffer& buffer, std::optional<intptr_t> stream,
                        std::optional<IntPair> max_version,
                        const std::optional<nb::tuple>& dl_device,
                        std::optional<bool> copy);

// __cuda_array_interface__.
nb::dict ExportCudaArrayInterface(PyBuffer& buffer);

// __array__, which NumPy calls if the buffer protocol has failed.
nb::object ExportNumPy(nb::handle buffer, nb::handle dtype, nb::handle copy);

// The buffer protocol's slot, and the class of the views' owners.
int GetBuffer(PyObject* self, Py_buffer* view, int flags);
void BindBufferExport(nb::module_& module);

}  // namespace berth::python

#endif  // BERTH_PYTHON_EXPORT_ARRAY_H_
