#include "bindings/array.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/block.h"
#include "service/access.h"

namespace berth::python {
namespace {

// The cpu device whose memory a host array is a view of. Copies of the view
// must be ordered with those of the buffer, which only that device's actor can
// do.
Device CpuDeviceHolding(const Service& service, const Array& array) {
  if (!cpu_device_was_exported || array.bytes.empty() ||
      ViewOf(array.bytes).block()->kind() != internal::Block::Kind::kBorrowed) {
    return {};
  }
  const internal::Runtime& runtime = *internal::Access::RuntimeOf(service);
  if (runtime.forked()) return {};
  for (const std::shared_ptr<internal::DeviceHandle>& device :
       runtime.devices()) {
    if (device->pool.Contains(array.bytes.data()))
      return service.device(device->info.index);
  }
  return {};
}

}  // namespace

std::string Array::Describe() const {
  return untyped ? absl::StrCat(nbytes, " bytes")
                 : python::Describe(*type, shape);
}

bool Array::NeedsWrapping(const Service& service) const {
  return foreign || CpuDeviceHolding(service, *this).index() >= 0;
}

Bytes Array::BytesIn(const Service& service) const {
  if (!foreign) {
    const Device device = CpuDeviceHolding(service, *this);
    if (device.index() < 0) return bytes;
    return device.Wrap(bytes.data(), bytes.size(),
                       std::make_shared<Bytes>(bytes));
  }
  if (foreign->bytes == 0) return service.device(0).Wrap(foreign->data, 0);
  const absl::StatusOr<PointerInfo> found = service.Locate(foreign->data);
  if (found.ok() && found->device >= 0) {
    return service.device(found->device)
        .Wrap(foreign->data, foreign->bytes, foreign->owner);
  }
  return Bytes(internal::View::Invalid(
      !found.ok()
          ? found.status()
          : absl::InvalidArgumentError(absl::StrFormat(
                "the array is in the memory of %s, which is not one of "
                "the service's devices",
                found->backend.empty()
                    ? "a GPU"
                    : absl::StrCat(found->backend, ":", found->ordinal)))));
}

ArrayOf::ArrayOf(const char* what, nb::handle object, Copier copier)
    : object_(object) {
  PyArray* own = nullptr;
  array_ = nb::try_cast(object, own, /*convert=*/false) && own != nullptr
               ? &own->array
               : &imported_.emplace(ImportArray(what, object));
  if (array_->place == Array::Place::kHost) return;
  const bool is_remote = array_->place == Array::Place::kRemote;
  if (is_remote && copier == Copier::kService)
    RaiseInvalid("%s is a RemoteBuffer, which only its Cluster can copy", what);
  if (!is_remote && copier == Copier::kCluster)
    RaiseInvalid("%s must be a RemoteBuffer or in host memory", what);
}

void CheckWritable(const char* what, const Array& array) {
  if (array.read_only) RaiseInvalid("%s is read-only", what);
}

void CheckContiguous(const char* what, const Array& array) {
  if (array.contiguous()) return;
  RaiseInvalid(
      "%s must be contiguous, and has rows of %d bytes that start %d apart",
      what, array.row_bytes, array.pitch);
}

void CheckTypes(const Array& to, const Array& from) {
  CheckWritable("the destination", to);
  if (to.place == Array::Place::kHost && from.place == Array::Place::kHost) {
    RaiseInvalid(
        "both ends of the copy are host memory, and one must be on a device or "
        "in a file. To write a pinned buffer, assign to numpy.asarray(buffer)");
  }
  if (to.type != from.type && !to.untyped && !from.untyped) {
    RaiseInvalid(
        "the destination is %s and the source is %s. A copy does not convert "
        "elements; to reinterpret the bytes, use Buffer.view",
        to.Describe(), from.Describe());
  }
}

void CheckTypesAndShapes(const Array& to, const Array& from) {
  CheckTypes(to, from);
  if (to.nbytes == from.nbytes &&
      (to.shape.size() == 1 || from.shape.size() == 1 ||
       to.shape == from.shape))
    return;
  RaiseInvalid(
      "the destination is %s (%d bytes) and the source is %s (%d bytes)",
      to.Describe(), to.nbytes, from.Describe(), from.nbytes);
}

}  // namespace berth::python
