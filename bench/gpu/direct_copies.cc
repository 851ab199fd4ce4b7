#include "bench/gpu/direct_copies.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/status_macros.h"

namespace berth::bench {
namespace {

Memory AllocatePageable(size_t bytes) {
  const auto storage = std::make_shared<std::vector<std::byte>>(bytes);
  return {storage, storage->data()};
}

}  // namespace

absl::StatusOr<DirectCopies> DirectCopies::Create(const DirectGpu& gpu,
                                                  const CopyShape& shape) {
  const size_t bytes = shape.buffer_bytes();
  BERTH_ASSIGN_OR_RETURN(Memory host, shape.pageable
                                          ? AllocatePageable(bytes)
                                          : gpu.AllocatePinned(bytes));
  BERTH_ASSIGN_OR_RETURN(Memory device, gpu.AllocateDevice(bytes));
  DirectCopies copies(gpu, shape, std::move(host), std::move(device));
  BERTH_RETURN_IF_ERROR(copies.FillSource());
  return copies;
}

DirectCopies::DirectCopies(const DirectGpu& gpu, const CopyShape& shape,
                           Memory host, Memory device)
    : Copies(shape, host.get(), device.get(), gpu),
      gpu_(&gpu),
      host_(std::move(host)),
      device_(std::move(device)),
      sizes_(shape.blocks, shape.block_bytes) {
  for (size_t block = 0; block < shape.blocks; ++block) {
    destinations_.push_back(DeviceAddress(piece(block).to));
    sources_.push_back(DeviceAddress(piece(block).from));
  }
}

absl::Status DirectCopies::Enqueue(size_t block, CUstream stream) const {
  const auto [to, from, bytes] = piece(block);
  return up() ? BERTH_CU(*gpu_, cuMemcpyHtoDAsync, DeviceAddress(to), from,
                         bytes, stream)
              : BERTH_CU(*gpu_, cuMemcpyDtoHAsync, to, DeviceAddress(from),
                         bytes, stream);
}

absl::Status DirectCopies::CopyAndWait(size_t block, CUstream stream) const {
  BERTH_RETURN_IF_ERROR(Enqueue(block, stream));
  return gpu_->Wait(stream);
}

absl::Status DirectCopies::CopyBlocking() const {
  for (size_t block = 0; block < shape().blocks; ++block) {
    const auto [to, from, bytes] = piece(block);
    BERTH_RETURN_IF_ERROR(up() ? gpu_->Write(to, from, bytes)
                               : gpu_->Read(to, from, bytes));
  }
  return absl::OkStatus();
}

absl::Status DirectCopies::CopyByLoop(size_t streams) const {
  for (size_t block = 0; block < shape().blocks; ++block) {
    BERTH_RETURN_IF_ERROR(Enqueue(block, gpu_->stream(block % streams)));
  }
  return gpu_->WaitForStreams(streams);
}

absl::Status DirectCopies::CopyByBatches(size_t cap) {
  const Driver& driver = gpu_->driver();
  if (driver.batch_13000 == nullptr && driver.batch_12080 == nullptr) {
    return absl::UnimplementedError("the driver is older than CUDA 12.8");
  }
  CUmemcpyAttributes attributes = {};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  size_t attributes_start = 0;
  size_t failed_entry = 0;
  for (size_t first = 0; first < shape().blocks; first += cap) {
    const auto call = [&](auto function, auto... last_arguments) {
      return function(&destinations_[first], &sources_[first], &sizes_[first],
                      std::min(cap, shape().blocks - first), &attributes,
                      &attributes_start, 1, last_arguments...);
    };
    BERTH_RETURN_IF_ERROR(driver.Check(
        driver.batch_13000 != nullptr
            ? call(driver.batch_13000, gpu_->stream(0))
            : call(driver.batch_12080, &failed_entry, gpu_->stream(0)),
        "cuMemcpyBatchAsync"));
  }
  return gpu_->WaitForStreams(1);
}

absl::Status DirectCopies::Send(const Traffic& traffic, size_t thread) const {
  const size_t share = shape().blocks / traffic.threads;
  const size_t count = share * traffic.passes;
  BERTH_RETURN_IF_ERROR(gpu_->BindThisThread());
  for (size_t i = 0; i < count; ++i) {
    BERTH_RETURN_IF_ERROR(
        Enqueue(thread * share + i % share, gpu_->stream(thread)));
    if ((i + 1) % traffic.in_flight == 0 || i + 1 == count) {
      BERTH_RETURN_IF_ERROR(gpu_->Wait(gpu_->stream(thread)));
    }
  }
  return absl::OkStatus();
}

}  // namespace berth::bench
