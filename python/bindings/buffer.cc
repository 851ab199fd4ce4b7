// The class Buffer, and the requests that make one of the caller's own memory.

#include "bindings/buffer.h"

#include <span>
#include <string>
#include <utility>

#include "berth/stream.h"
#include "bindings/export_array.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/streams.h"
#include "core/block.h"
#include "core/status_macros.h"

namespace berth::python {
namespace {

using internal::Block;

const Block& BlockOf(const PyBuffer& buffer) {
  return *ViewOf(buffer.array.bytes).block();
}

PyBuffer WithBytes(const ServiceRef& service, const Array& array,
                   const Bytes& bytes) {
  PyBuffer buffer(service, bytes, *array.type, array.shape);
  buffer.array.read_only = array.read_only;
  return buffer;
}

// `device` is unset to leave the choice to the service.
PyBuffer FromDLPack(const ServiceRef& service, std::optional<int> device,
                    nb::handle object) {
  const Array array = ImportArray("the array", object);
  CheckContiguous("the array", array);
  if (!array.foreign && !device) return WithBytes(service, array, array.bytes);
  return WithBytes(service, array, CallBlocking([&]() -> absl::StatusOr<Bytes> {
                     const ForeignMemory memory = array.foreign.value_or(
                         ForeignMemory{array.bytes.data(), array.nbytes,
                                       std::make_shared<Bytes>(array.bytes)});
                     Bytes bytes =
                         device ? service.get().device(*device).Wrap(
                                      memory.data, memory.bytes, memory.owner)
                                : array.BytesIn(service.get());
                     BERTH_RETURN_IF_ERROR(bytes.status());
                     // Later requests on the buffer know nothing of the
                     // producer's stream.
                     if (memory.stream) {
                       BERTH_ASSIGN_OR_RETURN(
                           const Stream stream,
                           Stream::Wrap(service.get().device(bytes.device()),
                                        *memory.stream));
                       BERTH_RETURN_IF_ERROR(stream.Synchronize());
                     }
                     return bytes;
                   }));
}

FutureOf<PyBuffer> Pin(const ServiceRef& service, const ArrayArgument& object) {
  const Array array = ImportArray("the array", object);
  CheckContiguous("the array", array);
  if (array.foreign) RaiseInvalid("only host memory can be pinned");
  const std::span<const std::byte> range(array.bytes.data(), array.nbytes);
  return ToPython(service.get().Pin(range, std::make_shared<Bytes>(array.bytes),
                                    {.read_only = array.read_only}),
                  service,
                  // The future has a reference to the service, and must have
                  // none to the array.
                  [service = nb::handle(service),
                   layout = Array{.type = array.type,
                                  .shape = array.shape,
                                  .read_only = array.read_only}](
                      const PinnedBuf<const std::byte>& pinned) {
                    return WithBytes(nb::borrow<ServiceRef>(service), layout,
                                     Bytes(ViewOf(pinned)));
                  });
}

std::string Repr(const PyBuffer& buffer) {
  const int device = buffer.array.bytes.device();
  return absl::StrFormat("<berth.Buffer %s %s%s>", buffer.array.Describe(),
                         device >= 0 ? absl::StrFormat("on device %d", device)
                         : BlockOf(buffer).kind() == Block::Kind::kPinned
                             ? "in pinned memory"
                             : "in host memory",
                         BlockOf(buffer).is_spillable() ? ", spillable" : "");
}

}  // namespace

PyBuffer::PyBuffer(ServiceRef owning_service, const Bytes& bytes,
                   const ElementType& type, Shape shape)
    : PyArray{{.place = bytes.device() >= 0 ? Array::Place::kDevice
                                            : Array::Place::kHost,
               .bytes = bytes,
               .type = &type,
               .shape = std::move(shape),
               .nbytes = bytes.size()}},
      service(std::move(owning_service)) {}

PyBuffer::~PyBuffer() {
  exported = nullptr;
  const Block* const block = ViewOf(array.bytes).block();
  if (block == nullptr || block->origin().release == Block::Release::kQuick) {
    // Before `service`, whose destructor releases the GIL to stop its threads.
    array.bytes = {};
    return;
  }
  // Unpinning waits for running kernels.
  DropWithoutGil(std::make_shared<Bytes>(std::move(array.bytes)));
  ReleasePending();
}

Device PyBuffer::device() const {
  return array.place == Array::Place::kHost
             ? Device()
             : service.get().device(array.bytes.device());
}

std::vector<Bytes> ToBufferList(const char* what, nb::handle buffers,
                                bool written) {
  const nb::object all =
      nb::isinstance<PyBuffer>(buffers) ? nb::make_tuple(buffers)
      : nb::hasattr(buffers, "items")   ? buffers.attr("values")()
                                        : nb::borrow(buffers);
  constexpr char kExpected[] = "Berth buffers";
  if (!nb::isinstance<nb::iterable>(all)) RaiseWrongType(what, kExpected, all);
  std::vector<Bytes> list;
  for (const nb::handle buffer : all) {
    if (!nb::isinstance<PyBuffer>(buffer))
      RaiseWrongType(what, kExpected, buffer);
    const Array& array = nb::cast<const PyBuffer&>(buffer).array;
    if (written && array.read_only)
      RaiseInvalid("%s[%d] is read-only", what, list.size());
    list.push_back(array.bytes);
  }
  return list;
}

void BindBuffer(nb::module_& module, SharedClasses& classes) {
  BindBufferExport(module);
  const nb::class_<PyArray> base(
      module, "BaseArray",
      "What Buffer, RemoteBuffer and FileRange derive from.");
  static PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)},
      TraverseSlot<PyBuffer>(),
      {0, nullptr}};
  nb::class_<PyBuffer, PyArray> type(
      module, "Buffer", nb::type_slots(slots), nb::is_weak_referenceable(),
      "A row-major array in device memory or pinned host memory.\n\n"
      "Slices, views, exported tensors and unfinished requests share the "
      "memory, which is freed when the last of them is gone.");
  BindViews<PyBuffer>(type);
  type.def_prop_ro(
          "device",
          [](const PyBuffer& self) {
            const int device = self.array.bytes.device();
            return device < 0 ? std::nullopt : std::optional(device);
          },
          "The device's index in the service, or None for host memory.")
      .def_prop_ro(
          "read_only",
          [](const PyBuffer& self) { return self.array.read_only; },
          "Whether the buffer is of a read-only array.")
      .def_prop_ro(
          "spillable",
          [](const PyBuffer& self) { return BlockOf(self).is_spillable(); },
          "Whether Berth may move the buffer's pages to host memory.")
      .def(
          "data_ptr",
          [](const PyBuffer& self) {
            return reinterpret_cast<uintptr_t>(self.array.bytes.data());
          },
          "The address, for your own kernels. It never changes.")
      .def(
          "unmanaged",
          [](const PyBuffer& self) {
            PyBuffer same(self, self.array);
            same.managed = false;
            return same;
          },
          "The same buffer, but its exports do not keep it resident.\n\n"
          "Touch such a tensor only under Service.make_resident. Anywhere "
          "else it may be unmapped, and touching it ends the process.")
      .def(
          "record_use",
          [](const PyBuffer& self, const StreamArgument& stream) {
            const StreamView view = ToStreamView("stream", stream);
            CallBlocking([&] { return self.array.bytes.RecordUse(view); });
          },
          "stream"_a,
          "Keeps the memory from being reused until the work now on `stream` "
          "has finished. For kernels that were given data_ptr().")
      .def("__dlpack_device__", DLPackDeviceOf)
      .def(
          "__dlpack__", ExportDLPack, nb::kw_only(), "stream"_a = nb::none(),
          "max_version"_a = nb::none(), "dl_device"_a = nb::none(),
          "copy"_a = nb::none(),
          nb::sig(
              "def __dlpack__(self, *, stream: int | None = None, max_version: "
              "tuple[int, int] | None = None, dl_device: tuple[int, int] | "
              "None = None, "
              "copy: bool | None = None) -> typing.Any"),
          "Exports the buffer, once the earlier requests on it have finished.")
      .def_prop_ro("__cuda_array_interface__",
                   [](PyBuffer& self) {
                     return Annotated<"dict[str, typing.Any]">(
                         ExportCudaArrayInterface(self));
                   })
      .def("__array__", ExportNumPy, "dtype"_a = nb::none(),
           "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | "
                   "None = None) -> typing.Any"))
      .def("__repr__", Repr);

  classes.service
      .def("pin", Pin, "array"_a,
           "Pins a host array's own memory, until the resulting buffer is "
           "gone.\n\n"
           "Copy to and from that buffer, since copies of the array itself are "
           "still staged.")
      .def(
          "from_dlpack",
          [](const ServiceRef& self, const ArrayArgument& array) {
            return FromDLPack(self, std::nullopt, array);
          },
          "array"_a,
          "A buffer that shares a contiguous array's memory and keeps the "
          "array "
          "alive. For a GPU's array, first waits for the array's stream.");
  classes.device.def(
      "from_dlpack",
      [](const PyDevice& self, const ArrayArgument& array) {
        return FromDLPack(self.service, self.index, array);
      },
      "array"_a,
      "As Service.from_dlpack, for an array in this device's memory.");
}

}  // namespace berth::python
