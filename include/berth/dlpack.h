// Shares buffers with PyTorch, CuPy, JAX and NumPy, without a copy. It needs
// DLPack's header, 0.6 or later (libdlpack-dev). Any thread may call these
// functions.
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
  void operator()(DLManagedTensor* tensor) const {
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

template <typename Handle>
absl::StatusOr<DLPackTensor> Export(const Handle& buffer, const Device& device,
                                    TensorPlace place,
                                    std::vector<int64_t> shape) {
  using T = typename Handle::element_type;
  static_assert(!std::is_const_v<T>, "a DLManagedTensor cannot be read-only");
  if (!buffer.ok()) return buffer.status();
  auto strides = RowMajorStrides(shape, buffer.size());
  if (!strides.ok()) return strides.status();
  auto owner = HoldForConsumer(ViewOf(buffer), device);
  if (!owner.ok()) return owner.status();

  struct Context {
    Owner owner;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    DLManagedTensor tensor = {};
  };
  auto* const context =
      new Context{*std::move(owner), std::move(shape), *std::move(strides)};
  constexpr TensorElement kElement = TensorElementOf<T>();
  context->tensor = {
      .dl_tensor = {.data = buffer.empty() ? nullptr : buffer.data(),
                    .device = {static_cast<DLDeviceType>(place.memory),
                               place.ordinal},
                    .ndim = static_cast<int>(context->shape.size()),
                    .dtype = {static_cast<uint8_t>(kElement.code),
                              kElement.bits, kElement.lanes},
                    .shape = context->shape.data(),
                    .strides = context->strides.data(),
                    .byte_offset = 0},
      .manager_ctx = context,
      .deleter = [](DLManagedTensor* self) {
        delete static_cast<Context*>(self->manager_ctx);
      }};
  return DLPackTensor(&context->tensor);
}

template <typename T>
absl::StatusOr<DenseTensor> Inspect(const DLPackTensor& managed,
                                    const std::optional<Device>& device) {
  if (!managed) return absl::InvalidArgumentError("the tensor is null");
  const DLTensor& tensor = managed->dl_tensor;
  return CheckImport(
      {.data = tensor.data,
       .byte_offset = tensor.byte_offset,
       .place = {static_cast<TensorMemory>(tensor.device.device_type),
                 tensor.device.device_id},
       .element = {static_cast<TensorCode>(tensor.dtype.code),
                   tensor.dtype.bits, tensor.dtype.lanes},
       .rank = tensor.ndim,
       .shape = tensor.shape,
       .strides = tensor.strides},
      TensorElementOf<std::remove_const_t<T>>(), alignof(T), device);
}

}  // namespace internal

// Returns a tensor that keeps `buffer` alive. Blocks until the earlier copies,
// fills and launches on the buffer have finished, so the consumer sees what
// they wrote. Fails with buffer.status() if the handle is invalid, and with
// InvalidArgument if `shape` does not match the buffer's number of elements or
// the buffer belongs to another service. A cpu device's buffer is exported as
// kDLCPU.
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
  const auto place = internal::PlaceOf(service, ViewOf(buffer));
  if (!place.ok()) return place.status();
  return internal::Export(buffer, service.device(buffer.device()), *place,
                          std::move(shape));
}

// Like the DeviceRef overload, for host memory. The tensor's device type is
// kDLCPU, which every consumer accepts. Memory that was passed to
// HostBuf::Borrow with no owner must outlive the tensor.
template <typename T>
absl::StatusOr<DLPackTensor> ToDLPack(const HostBuf<T>& buffer,
                                      std::vector<int64_t> shape) {
  return internal::Export(buffer, Device(), {}, std::move(shape));
}
template <typename T>
absl::StatusOr<DLPackTensor> ToDLPack(const PinnedBuf<T>& buffer,
                                      std::vector<int64_t> shape) {
  return internal::Export(buffer, Device(), {}, std::move(shape));
}

// Imports a tensor of T in the memory of `device`. Takes ownership of `tensor`
// even on failure. InvalidArgument if the tensor's device, element type or
// strides do not match.
template <typename T>
absl::StatusOr<ImportedTensor<DeviceRef<T>>> FromDLPack(const Device& device,
                                                        DLPackTensor tensor) {
  auto dense = internal::Inspect<T>(tensor, device);
  if (!dense.ok()) return dense.status();
  DeviceRef<T> data = device.Wrap(static_cast<T*>(dense->data), dense->count,
                                  std::move(tensor));
  if (!data.ok()) return data.status();
  return ImportedTensor<DeviceRef<T>>{std::move(data), std::move(dense->shape)};
}

// Like the overload above, for a tensor of T in host memory.
template <typename T>
absl::StatusOr<ImportedTensor<HostBuf<T>>> FromDLPack(DLPackTensor tensor) {
  auto dense = internal::Inspect<T>(tensor, std::nullopt);
  if (!dense.ok()) return dense.status();
  const std::span<T> range(static_cast<T*>(dense->data), dense->count);
  return ImportedTensor<HostBuf<T>>{
      HostBuf<T>::Borrow(range, std::move(tensor)), std::move(dense->shape)};
}

}  // namespace berth

#endif  // BERTH_DLPACK_H_
