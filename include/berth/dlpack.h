// Shares buffers with PyTorch, CuPy, JAX and NumPy, without a copy. It needs
// DLPack's header, 0.6 or later (libdlpack-dev), and for versioned tensors 1.0
// or later. Any thread may call these functions.
//
// The elements are integers, bool, Half, BFloat16, float, double or
// std::complex. Tensors are contiguous and row-major. DLPack does not
// synchronise streams, so pass the producer's stream as CopyOptions::after to
// the first copy that reads an imported tensor.

#ifndef BERTH_DLPACK_H_
#define BERTH_DLPACK_H_

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/device_ref.h"
#include "berth/host_buf.h"
#include "berth/internal/tensor.h"
#include "berth/pinned_buf.h"
#include "berth/service.h"

namespace berth {

struct DLPackDeleter {
  template <typename Managed>
  void operator()(Managed* tensor) const {
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  }
};

// Owns a tensor. Call release() to hand it to a consumer.
using DLPackTensor = std::unique_ptr<DLManagedTensor, DLPackDeleter>;

// An imported tensor. The producer's deleter runs once no handle or request
// needs the memory, on the same thread as an Owner's destructor would (see
// <berth/owner.h>). A Python producer's deleter takes the GIL, so release the
// GIL before waiting for a reply.
template <typename Handle>
struct ImportedTensor {
  Handle data;
  std::vector<int64_t> shape;
};

namespace internal {

// `Managed` is DLManagedTensor or DLManagedTensorVersioned.
template <typename Managed>
using DLPackPtr = std::unique_ptr<Managed, DLPackDeleter>;

// Describes the memory that `owner` keeps alive. `Managed`'s version and flags,
// if it has them, are left zero.
template <typename Managed>
DLPackPtr<Managed> MakeManaged(Owner owner, const void* data, TensorPlace place,
                               TensorElement element,
                               std::vector<int64_t> shape,
                               std::vector<int64_t> strides) {
  struct Context {
    Owner owner;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    Managed tensor = {};
  };
  auto* const context =
      new Context{std::move(owner), std::move(shape), std::move(strides)};
  Managed& tensor = context->tensor;
  tensor.dl_tensor = {
      .data = const_cast<void*>(data),
      .device = {static_cast<DLDeviceType>(place.memory), place.ordinal},
      .ndim = static_cast<int>(context->shape.size()),
      .dtype = {static_cast<uint8_t>(element.code), element.bits,
                element.lanes},
      .shape = context->shape.data(),
      .strides = context->strides.data(),
      .byte_offset = 0};
  tensor.manager_ctx = context;
  tensor.deleter = [](Managed* self) {
    delete static_cast<Context*>(self->manager_ctx);
  };
  return DLPackPtr<Managed>(&tensor);
}

template <typename Managed, typename Handle>
absl::StatusOr<DLPackPtr<Managed>> Export(const Handle& buffer,
                                          const Device& device,
                                          TensorPlace place,
                                          std::vector<int64_t> shape) {
  constexpr bool kReadOnly = std::is_const_v<typename Handle::element_type>;
  static_assert(!kReadOnly || !std::is_same_v<Managed, DLManagedTensor>,
                "a DLManagedTensor cannot be read-only; use ToDLPackVersioned");
  if (!buffer.ok()) return buffer.status();
  auto strides = RowMajorStrides(shape, buffer.size());
  if (!strides.ok()) return strides.status();
  auto owner =
      HoldForConsumer(ViewOf(buffer), device, {.read_only = kReadOnly});
  if (!owner.ok()) return owner.status();
  return MakeManaged<Managed>(*std::move(owner),
                              buffer.empty() ? nullptr : buffer.data(), place,
                              TensorElementOf<typename Handle::value_type>(),
                              std::move(shape), *std::move(strides));
}

template <typename Managed, typename T>
absl::StatusOr<DLPackPtr<Managed>> Export(const Service& service,
                                          const DeviceRef<T>& buffer,
                                          std::vector<int64_t> shape) {
  const auto place = PlaceOf(service, ViewOf(buffer));
  if (!place.ok()) return place.status();
  return Export<Managed>(buffer, service.device(buffer.device()), *place,
                         std::move(shape));
}

inline ForeignTensor Describe(const DLTensor& tensor) {
  return {.data = tensor.data,
          .byte_offset = tensor.byte_offset,
          .place = {static_cast<TensorMemory>(tensor.device.device_type),
                    tensor.device.device_id},
          .element = {static_cast<TensorCode>(tensor.dtype.code),
                      tensor.dtype.bits, tensor.dtype.lanes},
          .rank = tensor.ndim,
          .shape = tensor.shape,
          .strides = tensor.strides};
}

template <typename T, typename Managed>
absl::StatusOr<DenseTensor> Inspect(const DLPackPtr<Managed>& managed,
                                    const std::optional<Device>& device) {
  if (!managed) return absl::InvalidArgumentError("the tensor is null");
  return CheckImport(Describe(managed->dl_tensor),
                     TensorElementOf<std::remove_const_t<T>>(), alignof(T),
                     device);
}

template <typename T, typename Managed>
absl::StatusOr<ImportedTensor<DeviceRef<T>>> Import(const Device& device,
                                                    DLPackPtr<Managed> tensor) {
  auto dense = Inspect<T>(tensor, device);
  if (!dense.ok()) return dense.status();
  DeviceRef<T> data = device.Wrap(static_cast<T*>(dense->data), dense->count,
                                  std::move(tensor));
  if (!data.ok()) return data.status();
  return ImportedTensor<DeviceRef<T>>{std::move(data), std::move(dense->shape)};
}

template <typename T, typename Managed>
absl::StatusOr<ImportedTensor<HostBuf<T>>> Import(DLPackPtr<Managed> tensor) {
  auto dense = Inspect<T>(tensor, std::nullopt);
  if (!dense.ok()) return dense.status();
  const std::span<T> range(static_cast<T*>(dense->data), dense->count);
  return ImportedTensor<HostBuf<T>>{
      HostBuf<T>::Borrow(range, std::move(tensor)), std::move(dense->shape)};
}

}  // namespace internal

// Returns a tensor that keeps `buffer` alive. Blocks until the earlier copies,
// fills and launches on the buffer have finished, so the consumer sees what
// they wrote. Fails with buffer.status() if the handle is invalid, and with
// InvalidArgument if `shape` does not match the buffer's number of elements or
// the buffer belongs to another service. A cpu device's buffer is exported as
// kDLCPU. A kSpillable buffer stays resident while the tensor lives, so the
// call can also fail as MakeResident does.
//
// The tensor's deleter may run on any thread, and after the service is gone.
// Consumers call the deleter while their kernels still run, so on a GPU the
// memory stays allocated until all the work queued at that call has finished.
// Like cudaFree, the deleter makes a graph capture on that GPU fail, and must
// not run in a stream's host function.
template <typename T>
absl::StatusOr<DLPackTensor> ToDLPack(const Service& service,
                                      const DeviceRef<T>& buffer,
                                      std::vector<int64_t> shape) {
  return internal::Export<DLManagedTensor>(service, buffer, std::move(shape));
}

// Like the DeviceRef overload, for host memory. The tensor's device type is
// kDLCPU, which every consumer accepts. Memory that was passed to
// HostBuf::Borrow with no owner must outlive the tensor.
template <typename T>
absl::StatusOr<DLPackTensor> ToDLPack(const HostBuf<T>& buffer,
                                      std::vector<int64_t> shape) {
  return internal::Export<DLManagedTensor>(buffer, Device(), {},
                                           std::move(shape));
}
template <typename T>
absl::StatusOr<DLPackTensor> ToDLPack(const PinnedBuf<T>& buffer,
                                      std::vector<int64_t> shape) {
  return internal::Export<DLManagedTensor>(buffer, Device(), {},
                                           std::move(shape));
}

// Imports a tensor of T in the memory of `device`. Takes ownership of `tensor`
// even on failure. InvalidArgument if the tensor's device, element type or
// strides do not match.
template <typename T>
absl::StatusOr<ImportedTensor<DeviceRef<T>>> FromDLPack(const Device& device,
                                                        DLPackTensor tensor) {
  return internal::Import<T>(device, std::move(tensor));
}

// Like the overload above, for a tensor of T in host memory.
template <typename T>
absl::StatusOr<ImportedTensor<HostBuf<T>>> FromDLPack(DLPackTensor tensor) {
  return internal::Import<T>(std::move(tensor));
}

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1

// Like DLPackTensor, for DLPack 1.x, whose tensors can be read-only.
using DLPackVersionedTensor =
    std::unique_ptr<DLManagedTensorVersioned, DLPackDeleter>;

namespace internal {

inline absl::StatusOr<DLPackVersionedTensor> SetVersion(
    absl::StatusOr<DLPackVersionedTensor> tensor, bool read_only) {
  if (!tensor.ok()) return tensor;
  (*tensor)->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  if (read_only) (*tensor)->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return tensor;
}

// Call this before reading any other member, which another version may move.
inline absl::Status CheckVersion(const DLPackVersionedTensor& tensor,
                                 bool will_write) {
  if (!tensor) return absl::InvalidArgumentError("the tensor is null");
  if (tensor->version.major != DLPACK_MAJOR_VERSION) {
    return absl::InvalidArgumentError("the tensor has DLPack version " +
                                      std::to_string(tensor->version.major) +
                                      ", and only version 1 is supported");
  }
  if (will_write && (tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    return absl::InvalidArgumentError(
        "the tensor is read-only, so import it with const elements");
  }
  return absl::OkStatus();
}

}  // namespace internal

// Like ToDLPack. A buffer of const elements gives a read-only tensor.
template <typename T>
absl::StatusOr<DLPackVersionedTensor> ToDLPackVersioned(
    const Service& service, const DeviceRef<T>& buffer,
    std::vector<int64_t> shape) {
  return internal::SetVersion(internal::Export<DLManagedTensorVersioned>(
                                  service, buffer, std::move(shape)),
                              std::is_const_v<T>);
}
template <internal::HostMemoryHandle Handle>
absl::StatusOr<DLPackVersionedTensor> ToDLPackVersioned(
    const Handle& buffer, std::vector<int64_t> shape) {
  return internal::SetVersion(internal::Export<DLManagedTensorVersioned>(
                                  buffer, Device(), {}, std::move(shape)),
                              std::is_const_v<typename Handle::element_type>);
}

// Like FromDLPack. Also InvalidArgument if the tensor is read-only and T is not
// const, or if the tensor's major version is not 1.
template <typename T>
absl::StatusOr<ImportedTensor<DeviceRef<T>>> FromDLPackVersioned(
    const Device& device, DLPackVersionedTensor tensor) {
  absl::Status usable = internal::CheckVersion(tensor, !std::is_const_v<T>);
  if (!usable.ok()) return usable;
  return internal::Import<T>(device, std::move(tensor));
}
template <typename T>
absl::StatusOr<ImportedTensor<HostBuf<T>>> FromDLPackVersioned(
    DLPackVersionedTensor tensor) {
  absl::Status usable = internal::CheckVersion(tensor, !std::is_const_v<T>);
  if (!usable.ok()) return usable;
  return internal::Import<T>(std::move(tensor));
}

#endif  // DLPACK_MAJOR_VERSION == 1

}  // namespace berth

#endif  // BERTH_DLPACK_H_
