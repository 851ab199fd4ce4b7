#include "backend/opencl/opencl_queue.h"

#include <algorithm>

#include "backend/opencl/kernels.h"
#include "backend/opencl/opencl_event.h"
#include "core/extent.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal::opencl {
namespace {

// The most tiles in a batch. Each piece can end in a partial tile.
constexpr size_t kMaxTiles =
    Batch::kMaxKernelBytes / Tile::kMaxBytes + Batch::kMaxKernelPieces;

}  // namespace

absl::StatusOr<std::unique_ptr<CopyQueue>> OpenClQueue::Create(
    OpenClDevice& device, MemorySource* host_memory,
    std::function<void()> wake) {
  auto queue = std::make_unique<OpenClQueue>(device, std::move(wake));
  if (host_memory != nullptr) {
    BERTH_ASSIGN_OR_RETURN(
        queue->tables_,
        host_memory->AllocateSlab(RoundUp(kDepth * kMaxTiles * sizeof(Tile),
                                          host_memory->granule())));
  }
  BERTH_ASSIGN_OR_RETURN(queue->queue_,
                         device.CreateQueue({.high_priority = true}));
  return queue;
}

absl::Status OpenClQueue::Submit(const Batch& batch) {
  BERTH_CHECK(submitted_ - retired_ < kDepth);
  const size_t index = submitted_++ % kDepth;
  if (!failure_.ok()) return failure_;
  absl::Status status = Issue(batch, index);
  if (status.ok() && !batch.pieces.empty()) {
    const absl::Status flushed = Check(Cl().clFlush(queue_.get()), "clFlush");
    if (!flushed.ok()) FailAfterFinishing(flushed);
    if (flushed.ok() && device_.facts().is_cpu)
      LendThread(batch, slots_[index].events.back().get());
    return failure_;
  }
  // The marker ends an empty batch. After an error it tells a refused command,
  // which fails only its batch, from a lost device.
  absl::StatusOr<OwnedEvent> marker = EnqueueMarker(queue_.get());
  if (!marker.ok()) {
    FailAfterFinishing(marker.status());
    return failure_;
  }
  slots_[index].events.push_back(*std::move(marker));
  return status;
}

absl::StatusOr<size_t> OpenClQueue::Retire() {
  const size_t before = retired_;
  while (retired_ != submitted_) {
    Slot& slot = slots_[retired_ % kDepth];
    if (!HasEnded(slot) || !failure_.ok()) break;
    slot.events.clear();
    slot.ended = 0;
    ++retired_;
  }
  // Report finished batches before an error, and delay an error while later
  // commands still run.
  if (failure_.ok() || retired_ != before ||
      !std::ranges::all_of(slots_,
                           [this](Slot& slot) { return HasEnded(slot); }))
    return retired_ - before;
  return failure_;
}

absl::Status OpenClQueue::Issue(const Batch& batch, size_t index) {
  if (batch.pieces.empty()) return absl::OkStatus();
  std::vector<OwnedEvent>& events = slots_[index].events;
  if (batch.route == Route::kKernel && tables_ != nullptr) {
    absl::StatusOr<OwnedEvent> kernel = IssueKernel(batch.pieces, index);
    if (kernel.ok()) {
      events.push_back(*std::move(kernel));
      return absl::OkStatus();
    }
    if (batch.insist) return kernel.status();
  }
  const Context& context = device_.context();
  for (const Piece& piece : batch.pieces) {
    BERTH_ASSIGN_OR_RETURN(OwnedEvent event,
                           batch.direction == Direction::kZero
                               ? context.EnqueueZero(queue_.get(), piece)
                               : context.EnqueueCopy(queue_.get(), piece));
    events.push_back(std::move(event));
  }
  return absl::OkStatus();
}

absl::StatusOr<OwnedEvent> OpenClQueue::IssueKernel(
    std::span<const Piece> pieces, size_t index) {
  // A piece can be in wrapped memory, or in another back end's pinned memory.
  const std::optional<std::vector<void*>> allocations =
      device_.context().allocations().AllocationsOf(pieces);
  if (!allocations)
    return absl::UnimplementedError("the copy kernel cannot reach this memory");
  Tile* const table =
      reinterpret_cast<Tile*>(tables_->data()) + index * kMaxTiles;
  size_t count = 0;
  for (const Piece& piece : pieces) {
    for (uint64_t done = 0; done < piece.bytes; done += Tile::kMaxBytes) {
      table[count++] = {AddressOf(piece.to) + done,
                        AddressOf(piece.from) + done,
                        std::min(piece.bytes - done, Tile::kMaxBytes)};
    }
  }
  BERTH_ASSIGN_OR_RETURN(Kernels* const kernels, device_.kernels());
  return kernels->EnqueueCopy(queue_.get(), {table, count}, *allocations);
}

// Intel's runtime for CPUs starts one thread fewer than there are cores, and
// counts on a thread that waits for a command to do a share of the work.
void OpenClQueue::LendThread(const Batch& batch, cl_event last) {
  constexpr uint64_t kLeastBytes = 4 * kMiB;
  if (batch.pieces.front().bytes < kLeastBytes) return;
  waiter_.TryPost([this, event = Retain(last)] {
    AwaitEvent(event.get()).IgnoreError();
    if (wake_) wake_();
  });
}

bool OpenClQueue::HasEnded(Slot& slot) {
  for (; slot.ended < slot.events.size(); ++slot.ended) {
    const absl::StatusOr<bool> complete =
        IsComplete(slot.events[slot.ended].get());
    if (complete.ok() && !*complete) return false;
    if (!HasStopped(complete)) {
      FailAfterFinishing(complete.status());
      return true;
    }
    failure_.Update(complete.status());
  }
  return true;
}

void OpenClQueue::FailAfterFinishing(const absl::Status& cause) {
  Cl().clFinish(queue_.get());
  for (Slot& slot : slots_) slot.ended = slot.events.size();
  failure_.Update(absl::DataLossError(cause.message()));
}

}  // namespace berth::internal::opencl
