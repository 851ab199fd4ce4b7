#include "backend/cuda/cuda_queue.h"

#include <utility>

#include "backend/cuda/cuda_processor.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {

absl::StatusOr<std::unique_ptr<CopyQueue>> CudaQueue::Create(
    std::shared_ptr<const Context> context, bool batch_call,
    std::shared_ptr<const CopyKernel> kernel, MemorySource& pinned) {
  constexpr uint64_t kTableBytes =
      kDepth * CopyKernel::kMaxTiles * sizeof(Tile);
  Parts parts{std::move(context), batch_call, std::move(kernel), nullptr};
  if (parts.kernel != nullptr) {
    BERTH_ASSIGN_OR_RETURN(parts.tables, pinned.AllocateSlab(RoundUp(
                                             kTableBytes, pinned.granule())));
  }
  auto queue = std::make_unique<CudaQueue>(std::move(parts));
  BERTH_RETURN_IF_ERROR(queue->Open());
  return queue;
}

absl::Status CudaQueue::Open() {
  const ContextScope scope(*parts_.context);
  // Priority does not affect DMA, but lets the copy kernel start before the
  // remaining blocks of the application's kernels.
  BERTH_ASSIGN_OR_RETURN(stream_,
                         parts_.context->CreateStream(/*high_priority=*/true));
  for (Slot& slot : slots_) {
    BERTH_RETURN_IF_ERROR(
        api().Check(api().cuEventCreate(&slot.event, CU_EVENT_DISABLE_TIMING),
                    "cuEventCreate"));
  }
  return absl::OkStatus();
}

CudaQueue::~CudaQueue() {
  const ContextScope scope(*parts_.context);
  for (const Slot& slot : slots_) {
    if (slot.event != nullptr) api().cuEventDestroy(slot.event);
  }
  if (stream_ != nullptr) api().cuStreamDestroy(stream_);
}

absl::Status CudaQueue::Submit(const Batch& batch) {
  BERTH_CHECK(submitted_ - retired_ < kDepth);
  const ContextScope scope(*parts_.context);
  const size_t index = submitted_++ % kDepth;
  absl::Status status = Issue(batch, index);
  Slot& slot = slots_[index];
  slot.recorded = api().cuEventRecord(slot.event, stream_) == CUDA_SUCCESS;
  return status;
}

absl::StatusOr<size_t> CudaQueue::Retire() {
  const ContextScope scope(*parts_.context);
  const size_t before = retired_;
  while (retired_ != submitted_ && failure_.ok()) {
    const Slot& slot = slots_[retired_ % kDepth];
    const CUresult result = slot.recorded ? api().cuEventQuery(slot.event)
                                          : api().cuStreamQuery(stream_);
    if (result == CUDA_ERROR_NOT_READY) break;
    failure_ = api().Check(result, "a copy");
    if (failure_.ok()) ++retired_;
  }
  // Report finished batches before an error. Also delay an error while the
  // stream still runs, as it may after a non-sticky error such as ECC.
  if (failure_.ok() || retired_ != before ||
      api().cuStreamQuery(stream_) == CUDA_ERROR_NOT_READY)
    return retired_ - before;
  return failure_;
}

absl::Status CudaQueue::Issue(const Batch& batch, size_t slot) {
  if (batch.pieces.empty()) return absl::OkStatus();
  // Falling back is safe: the next route rewrites the same bytes, or meets the
  // same fatal error.
  if (batch.route == Route::kKernel && parts_.kernel != nullptr) {
    Tile* table = reinterpret_cast<Tile*>(parts_.tables->data()) +
                  slot * CopyKernel::kMaxTiles;
    const CUresult result = parts_.kernel->Launch(batch.pieces, table, stream_);
    if (result == CUDA_SUCCESS || batch.insist) {
      return api().Check(result, "cuLaunchKernel");
    }
  }
  if (batch.route != Route::kLoop && parts_.batch_call) {
    const CUresult result = IssueBatchCall(batch.pieces);
    if (result == CUDA_SUCCESS || batch.insist) {
      return api().Check(result, "cuMemcpyBatchAsync");
    }
  }
  for (const Piece& piece : batch.pieces) {
    BERTH_RETURN_IF_ERROR(IssueOne(batch, piece));
  }
  return absl::OkStatus();
}

CUresult CudaQueue::IssueBatchCall(std::span<const Piece> pieces) {
  destinations_.clear();
  sources_.clear();
  sizes_.clear();
  for (const Piece& piece : pieces) {
    destinations_.push_back(DeviceAddress(piece.to));
    sources_.push_back(DeviceAddress(piece.from));
    sizes_.push_back(piece.bytes);
  }
  CUmemcpyAttributes attributes = {};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  size_t first_entry = 0;
  if (api().batch_13000 != nullptr) {
    return api().batch_13000(destinations_.data(), sources_.data(),
                             sizes_.data(), pieces.size(), &attributes,
                             &first_entry, 1, stream_);
  }
  size_t failed_entry = 0;
  return api().batch_12080(destinations_.data(), sources_.data(), sizes_.data(),
                           pieces.size(), &attributes, &first_entry, 1,
                           &failed_entry, stream_);
}

absl::Status CudaQueue::IssueOne(const Batch& batch, const Piece& piece) {
  const CUdeviceptr to = DeviceAddress(piece.to);
  const CUdeviceptr from = DeviceAddress(piece.from);
  switch (batch.direction) {
    case Direction::kUp:
      return api().Check(
          api().cuMemcpyHtoDAsync(to, piece.from, piece.bytes, stream_),
          "cuMemcpyHtoDAsync");
    case Direction::kDown:
      return api().Check(
          api().cuMemcpyDtoHAsync(piece.to, from, piece.bytes, stream_),
          "cuMemcpyDtoHAsync");
    case Direction::kWithin:
      return api().Check(
          api().cuMemcpyDtoDAsync(to, from, piece.bytes, stream_),
          "cuMemcpyDtoDAsync");
    case Direction::kPeer:
      return api().Check(
          api().cuMemcpyPeerAsync(
              to, parts_.context->handle(), from,
              static_cast<const CudaProcessor*>(batch.peer)->context().handle(),
              piece.bytes, stream_),
          "cuMemcpyPeerAsync");
    case Direction::kZero:
      break;
  }
  return api().Check(api().cuMemsetD8Async(to, 0, piece.bytes, stream_),
                     "cuMemsetD8Async");
}

}  // namespace berth::internal::cuda
