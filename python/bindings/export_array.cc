#include "bindings/export_array.h"

#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "berth/current.h"
#include "berth/dlpack.h"
#include "berth/stream.h"
#include "core/block.h"
#include "core/status_macros.h"

namespace berth::python {
namespace {

using internal::TensorPlace;

[[noreturn]] void RaiseExportError(const Array& array, const std::string& why) {
  RaiseNamed("ExportError", absl::StrCat(array.Describe(), " ", why));
}

TensorPlace PlaceOf(const PyBuffer& buffer) {
  if (buffer.array.place == Array::Place::kHost) return {};
  return ValueOrRaise(internal::PlaceOf(buffer.device()));
}

// Unlike PlaceOf, these do not raise for memory that DLPack cannot describe.
bool IsInHostMemory(const PyBuffer& buffer) {
  return buffer.array.place == Array::Place::kHost ||
         buffer.device().properties().capabilities.host_addressable;
}
bool IsInCudaMemory(const PyBuffer& buffer) {
  return !IsInHostMemory(buffer) &&
         buffer.device().properties().backend == "cuda";
}

std::vector<int64_t> ElementStrides(const Array& array) {
  return ValueOrRaise(
      internal::RowMajorStrides(array.shape, array.nbytes / array.type->bytes));
}

// A consumer may drop a pinned tensor while its asynchronous copy still runs.
absl::StatusOr<Owner> OutlastWorkOnEveryGpu(const Service& service,
                                            const Owner& owner) {
  std::map<int, Owner> for_each_gpu;
  for (int index = 0; index < service.device_count(); ++index) {
    const Device device = service.device(index);
    const DeviceProperties& properties = device.properties();
    if (properties.capabilities.host_addressable ||
        for_each_gpu.contains(properties.ordinal))
      continue;
    BERTH_ASSIGN_OR_RETURN(for_each_gpu[properties.ordinal],
                           internal::OutlastQueuedWork(device, owner));
  }
  if (for_each_gpu.empty()) return owner;
  return Owner(std::make_shared<std::map<int, Owner>>(std::move(for_each_gpu)));
}

Owner Hold(const PyBuffer& buffer, bool synchronize = true) {
  ValueOrRaise(buffer.array.bytes.status());
  if (buffer.device().properties().capabilities.host_addressable)
    cpu_device_was_exported = true;
  // Once the service has shut down, dropping the owner waits for the GPU.
  return DroppedWithoutGil(CallBlocking([&]() -> absl::StatusOr<Owner> {
    BERTH_ASSIGN_OR_RETURN(
        Owner owner,
        internal::HoldForConsumer(ViewOf(buffer.array.bytes), buffer.device(),
                                  {.read_only = buffer.array.read_only,
                                   .keep_resident = buffer.managed,
                                   .synchronize = synchronize,
                                   .check_interrupt = CheckSignals}));
    if (ViewOf(buffer.array.bytes).block()->kind() !=
        internal::Block::Kind::kPinned)
      return owner;
    return OutlastWorkOnEveryGpu(buffer.service.get(), owner);
  }));
}

// A copy of `buffer`, in pageable host memory or on the buffer's device.
PyBuffer Duplicate(const PyBuffer& buffer, bool in_host_memory) {
  const Array& array = buffer.array;
  const Service& service = buffer.service.get();
  const Owner host_source =
      array.place == Array::Place::kHost ? Hold(buffer) : nullptr;
  Bytes copy = CallBlocking([&]() -> absl::StatusOr<Bytes> {
    BERTH_ASSIGN_OR_RETURN(
        Bytes to,
        in_host_memory
            ? Bytes(
                  internal::View::Allocate(array.nbytes, 1, /*alignment=*/256))
            : buffer.device().Allocate<std::byte>(array.nbytes).Get());
    BERTH_RETURN_IF_ERROR(to.status());
    if (host_source == nullptr) {
      BERTH_RETURN_IF_ERROR(service.Copy(to, array.bytes).Get());
    } else if (!to.empty()) {
      std::memcpy(to.data(), array.bytes.data(), array.nbytes);
    }
    return to;
  });
  return {buffer.service, copy, *array.type, array.shape};
}

// Berth's own requests have finished by now. This covers the kernels that the
// application has launched on Berth's current stream.
absl::Status OrderAfterCurrentStream(const Device& device, intptr_t consumer) {
  // 1 is CU_STREAM_LEGACY, which Berth knows as the null handle.
  void* const handle =
      consumer == 1 ? nullptr : reinterpret_cast<void*>(consumer);
  BERTH_ASSIGN_OR_RETURN(const Stream current, CurrentStream(device));
  if (current.handle() == handle) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(
      const Stream waiting,
      Stream::Wrap(device,
                   StreamView(handle, "cuda", device.properties().ordinal)));
  return waiting.Wait(current);
}

template <typename Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor"
                                             : "dltensor_versioned";

template <typename Managed>
nb::object ToCapsule(internal::DLPackPtr<Managed> tensor) {
  PyObject* const capsule =
      PyCapsule_New(tensor.get(), kCapsuleName<Managed>, [](PyObject* self) {
        // A consumer renames the capsule when it takes the tensor.
        if (PyCapsule_IsValid(self, kCapsuleName<Managed>) == 0) return;
        DLPackDeleter()(static_cast<Managed*>(
            PyCapsule_GetPointer(self, kCapsuleName<Managed>)));
      });
  if (capsule == nullptr) throw nb::python_error();
  [[maybe_unused]] Managed* const owned_by_capsule = tensor.release();
  return nb::steal(capsule);
}

template <typename Managed>
internal::DLPackPtr<Managed> ToTensor(const PyBuffer& buffer, Owner owner) {
  const Array& array = buffer.array;
  return internal::MakeManaged<Managed>(
      std::move(owner), array.nbytes == 0 ? nullptr : array.bytes.data(),
      PlaceOf(buffer), array.type->dlpack(),
      {array.shape.begin(), array.shape.end()}, ElementStrides(array));
}

nb::object ExportCapsule(const PyBuffer& buffer, std::optional<intptr_t> stream,
                         bool versioned, uint64_t flags) {
  const bool on_gpu = IsInCudaMemory(buffer);
  const bool synchronize = stream != -1;
  if (synchronize && stream && (!on_gpu || *stream <= 0)) {
    RaiseInvalid(
        "stream is %d, and must be %s", *stream,
        on_gpu ? "1 for the default stream, 2, -1, None or a stream's handle"
               : "None for host memory");
  }
  if (buffer.array.read_only && !versioned)
    RaiseExportError(
        buffer.array,
        "is read-only, which only DLPack 1.0 or later can express");
  Owner owner = Hold(buffer, synchronize);
  if (on_gpu && synchronize)
    CallBlocking([&] {
      return OrderAfterCurrentStream(buffer.device(), stream.value_or(1));
    });
  if (!versioned)
    return ToCapsule(ToTensor<DLManagedTensor>(buffer, std::move(owner)));
  DLPackVersionedTensor tensor = *internal::SetVersion(
      ToTensor<DLManagedTensorVersioned>(buffer, std::move(owner)),
      buffer.array.read_only);
  tensor->flags |= flags;
  return ToCapsule(std::move(tensor));
}

// What a memoryview or a NumPy array refers to in place of the Buffer. Like a
// DLPack tensor, it keeps the memory and not the service: the garbage collector
// cannot see through a NumPy array, so it could never free a reference cycle
// through one.
struct BufferExport {
  explicit BufferExport(const PyBuffer& buffer)
      : owner(Hold(buffer)),
        data(buffer.array.bytes.data()),
        layout{.type = buffer.array.type,
               .shape = buffer.array.shape,
               .nbytes = buffer.array.nbytes,
               .read_only = buffer.array.read_only},
        shape(layout.shape.begin(), layout.shape.end()),
        strides(ElementStrides(layout)) {
    for (Py_ssize_t& stride : strides)
      stride *= static_cast<Py_ssize_t>(layout.type->bytes);
  }

  Owner owner;
  std::byte* data;
  Array layout;
  std::vector<Py_ssize_t> shape;
  std::vector<Py_ssize_t> strides;
};

bool Asks(int flags, int flag) { return (flags & flag) == flag; }

void CheckBufferRequest(const Array& array, int flags) {
  if (array.type->bytes == 0 ||
      (Asks(flags, PyBUF_FORMAT) && array.type->buffer_format == nullptr))
    RaiseExportError(
        array,
        "has no format in the buffer protocol. Use DLPack, or view(\"uint8\")");
  if (Asks(flags, PyBUF_WRITABLE) && array.read_only)
    RaiseExportError(array, "is read-only");
  if (Asks(flags, PyBUF_F_CONTIGUOUS) && array.shape.size() > 1)
    RaiseExportError(array, "is not in Fortran order");
}

// `exporter` is a Buffer or a BufferExport.
nb::object ExportFor(nb::handle exporter, int flags) {
  if (nb::isinstance<BufferExport>(exporter)) {
    CheckBufferRequest(nb::cast<const BufferExport&>(exporter).layout, flags);
    return nb::borrow(exporter);
  }
  const auto& buffer = nb::cast<const PyBuffer&>(exporter);
  if (!IsInHostMemory(buffer))
    RaiseExportError(buffer.array,
                     "is in GPU memory. Copy it to an array with Service.copy");
  CheckBufferRequest(buffer.array, flags);
  return nb::cast(BufferExport(buffer));
}

void FillBufferView(nb::handle exporter, Py_buffer& view, int flags) {
  nb::object object = ExportFor(exporter, flags);
  auto& held = nb::cast<BufferExport&>(object);
  const Array& array = held.layout;
  // NumPy takes a null address to mean that it should allocate.
  view.buf = array.nbytes == 0 ? static_cast<void*>(&held) : held.data;
  view.len = static_cast<Py_ssize_t>(array.nbytes);
  view.itemsize = static_cast<Py_ssize_t>(array.type->bytes);
  view.readonly = array.read_only ? 1 : 0;
  view.ndim = Asks(flags, PyBUF_ND) ? static_cast<int>(array.shape.size()) : 1;
  view.format = Asks(flags, PyBUF_FORMAT)
                    ? const_cast<char*>(array.type->buffer_format)
                    : nullptr;
  view.shape = Asks(flags, PyBUF_ND) ? held.shape.data() : nullptr;
  view.strides = Asks(flags, PyBUF_STRIDES) ? held.strides.data() : nullptr;
  view.suboffsets = nullptr;
  view.internal = nullptr;
  view.obj = object.release().ptr();
}

}  // namespace

IntPair DLPackDeviceOf(const PyBuffer& buffer) {
  // Only a copy to the host can be exported, and consumers ask for this first.
  if (!IsInHostMemory(buffer) &&
      buffer.device().properties().backend == "opencl")
    return {kDLOpenCL, buffer.device().properties().ordinal};
  const TensorPlace place = PlaceOf(buffer);
  return {static_cast<int>(place.memory), place.ordinal};
}

nb::object ExportDLPack(const PyBuffer& buffer, std::optional<intptr_t> stream,
                        std::optional<IntPair> max_version,
                        const std::optional<nb::tuple>& dl_device,
                        std::optional<bool> copy) {
  if (buffer.array.type->bytes == 0)
    RaiseExportError(buffer.array,
                     "is packed in blocks, which DLPack cannot describe. "
                     "Export its view(\"uint8\")");
  const bool versioned = max_version && max_version->first >= 1;
  const IntPair own = DLPackDeviceOf(buffer);
  IntPair wanted = own;
  if (dl_device) {
    wanted = {ToInteger("the device type", (*dl_device)[0], 0, INT32_MAX),
              ToInteger("the device id", (*dl_device)[1], -1, INT32_MAX)};
    // Libraries differ in the id that they give the host.
    if (wanted.first == kDLCPU) wanted.second = 0;
  }
  if (wanted == own && copy != true)
    return ExportCapsule(buffer, stream, versioned, /*flags=*/0);
  const bool to_host = wanted.first == kDLCPU;
  if (copy == false || (wanted != own && !to_host)) {
    RaiseExportError(
        buffer.array,
        absl::StrFormat("is on DLPack device (%d, %d), not (%d, %d)", own.first,
                        own.second, wanted.first, wanted.second));
  }
  return ExportCapsule(Duplicate(buffer, to_host), stream, versioned,
                       DLPACK_FLAG_BITMASK_IS_COPIED);
}

nb::dict ExportCudaArrayInterface(PyBuffer& buffer) {
  const Array& array = buffer.array;
  const std::optional<std::string> type = TypeString(*array.type);
  // Consumers probe with hasattr, so these must be AttributeErrors.
  if (!IsInCudaMemory(buffer))
    throw nb::attribute_error(
        "only a CUDA GPU's buffer has __cuda_array_interface__");
  if (!type)
    throw nb::attribute_error(
        "__cuda_array_interface__ has no such dtype; use DLPack");
  if (buffer.managed && ViewOf(array.bytes).block()->is_spillable()) {
    throw nb::attribute_error(
        "__cuda_array_interface__ cannot keep a spillable buffer resident; use "
        "DLPack, or unmanaged()");
  }
  buffer.exported = Hold(buffer);
  const Stream current =
      CallBlocking([&] { return CurrentStream(buffer.device()); });

  nb::dict interface;
  interface["version"] = 3;
  interface["shape"] = ToTuple(array.shape);
  interface["typestr"] = *type;
  interface["strides"] = nb::none();
  interface["data"] = nb::make_tuple(
      array.nbytes == 0 ? 0 : reinterpret_cast<uintptr_t>(array.bytes.data()),
      array.read_only);
  interface["stream"] = current.handle() == nullptr
                            ? 1
                            : reinterpret_cast<uintptr_t>(current.handle());
  return interface;
}

nb::object ExportNumPy(nb::handle buffer, nb::handle dtype, nb::handle copy) {
  const Array& array = nb::cast<const PyBuffer&>(buffer).array;
  const nb::object as_array = nb::module_::import_("numpy").attr("asarray");
  const nb::object memory_view =
      nb::module_::import_("builtins").attr("memoryview");
  nb::object result;
  if (array.type->buffer_format != nullptr || array.type->bytes == 0) {
    result = as_array(memory_view(buffer));
  } else {
    const nb::object bytes = buffer.attr("reshape")(-1).attr("view")("uint8");
    result = as_array(memory_view(bytes))
                 .attr("view")(
                     nb::module_::import_("ml_dtypes").attr(array.type->name))
                 .attr("reshape")(ToTuple(array.shape));
  }
  return copy.is_none() ? as_array(result, dtype)
                        : as_array(result, dtype, "copy"_a = copy);
}

int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    FillBufferView(self, *view, flags);
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  }
  return -1;
}

void BindBufferExport(nb::module_& module) {
  static PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)}, {0, nullptr}};
  const nb::class_<BufferExport> type(
      module, "_BufferExport", nb::type_slots(slots),
      "Keeps a Buffer's memory for a memoryview or a NumPy array.");
}

}  // namespace berth::python
