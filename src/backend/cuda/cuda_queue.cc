#include "backend/cuda/cuda_queue.h"

#include <algorithm>

#include "backend/cuda/copy_kernel_body.h"
#include "backend/cuda/cuda_processor.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

// The most tiles in a batch. Each piece can add a partial tile at each end.
constexpr size_t kMaxTiles =
    Batch::kMaxKernelBytes / kTileBytes + 2 * Batch::kMaxKernelPieces;

}  // namespace

absl::StatusOr<std::unique_ptr<CopyQueue>> CudaQueue::Create(
    std::shared_ptr<const Context> context, bool batch_call, CUfunction kernel,
    MemorySource& pinned) {
  auto queue =
      std::make_unique<CudaQueue>(std::move(context), batch_call, kernel);
  BERTH_RETURN_IF_ERROR(queue->Open(pinned));
  return queue;
}

absl::Status CudaQueue::Open(MemorySource& pinned) {
  if (kernel_ != nullptr) {
    const uint64_t bytes =
        RoundUp(kDepth * kMaxTiles * sizeof(Tile), pinned.granule());
    BERTH_ASSIGN_OR_RETURN(tables_, pinned.AllocateSlab(bytes));
  }
  const ContextScope scope(*context_);
  // Priority does not affect DMA, but lets the copy kernel start before the
  // remaining blocks of the application's kernels.
  BERTH_ASSIGN_OR_RETURN(stream_,
                         context_->CreateStream(/*high_priority=*/true));
  for (Slot& slot : slots_) {
    BERTH_ASSIGN_OR_RETURN(slot.event, context_->CreateEvent());
  }
  return absl::OkStatus();
}

CudaQueue::~CudaQueue() {
  const ContextScope scope(*context_);
  for (const Slot& slot : slots_) {
    if (slot.event != nullptr) api().cuEventDestroy(slot.event);
  }
  if (stream_ != nullptr) api().cuStreamDestroy(stream_);
}

absl::Status CudaQueue::Submit(const Batch& batch) {
  BERTH_CHECK(submitted_ - retired_ < kDepth);
  const ContextScope scope(*context_);
  const size_t index = submitted_++ % kDepth;
  absl::Status status = Issue(batch, index);
  Slot& slot = slots_[index];
  slot.recorded = api().cuEventRecord(slot.event, stream_) == CUDA_SUCCESS;
  return status;
}

absl::StatusOr<size_t> CudaQueue::Retire() {
  const ContextScope scope(*context_);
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
  // If the kernel or the batched call fails, the next method is tried. That is
  // safe: it rewrites the same bytes, or meets the same fatal error.
  if (batch.route == Route::kKernel && kernel_ != nullptr) {
    const CUresult result = IssueKernel(batch.pieces, slot);
    if (result == CUDA_SUCCESS || batch.insist) {
      return api().Check(result, "cuLaunchKernel");
    }
  }
  if (batch.route != Route::kLoop && batch_call_) {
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

CUresult CudaQueue::IssueKernel(std::span<const Piece> pieces, size_t slot) {
  Tile* table = reinterpret_cast<Tile*>(tables_->data()) + slot * kMaxTiles;
  uint32_t count = 0;
  for (const Piece& piece : pieces) {
    uint64_t to = DeviceAddress(piece.to);
    uint64_t from = DeviceAddress(piece.from);
    for (uint64_t left = piece.bytes; left != 0;) {
      // Shorten the first tile so that later ones have an aligned destination.
      const auto bytes = static_cast<uint32_t>(
          std::min<uint64_t>(left, kTileBytes - to % sizeof(Word128)));
      table[count++] = {to, from, bytes};
      to += bytes;
      from += bytes;
      left -= bytes;
    }
  }
  constexpr uint32_t kWarpsPerBlock = kKernelThreads / kWarpThreads;
  const uint32_t blocks =
      std::min(kMaxKernelBlocks, (count + kWarpsPerBlock - 1) / kWarpsPerBlock);
  const uint32_t threads = std::min(count, kWarpsPerBlock) * kWarpThreads;
  std::array<void*, 2> arguments = {&table, &count};
  return api().cuLaunchKernel(kernel_, blocks, 1, 1, threads, 1, 1, 0, stream_,
                              arguments.data(), nullptr);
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
              to, context_->handle(), from,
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
