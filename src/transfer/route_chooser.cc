#include "transfer/route_chooser.h"

#include <algorithm>
#include <chrono>

#include "core/size.h"

namespace berth::internal {
namespace {

// A kernel launch costs about as much as this many DMA copies.
constexpr size_t kFewestKernelPieces = 8;

// Keeps submission from blocking: the driver blocks once a stream has about
// 1000 copies queued, and a stream holds up to CopyQueue::kDepth batches.
constexpr size_t kMostDmaPieces = 200;

// Over the host link a batch of this size takes a third of a ms, so the gap
// between batches costs under 1%. Device memory is some 40x faster.
constexpr uint64_t kLinkBatchBytes = Batch::kMaxKernelBytes;
constexpr uint64_t kLocalBatchBytes = 512 * kMiB;

}  // namespace

RouteChooser::Limits RouteChooser::LimitsFor(Direction direction,
                                             uint64_t first_bytes,
                                             bool kernel) const {
  if (kernel && first_bytes <= kKernelPieceBytes) {
    return {Batch::kMaxKernelPieces, Batch::kMaxKernelBytes};
  }
  // A CPU has no link, and its memcpy bypasses the cache only for large copies.
  const bool crosses_link =
      has_copy_engines_ &&
      (direction == Direction::kUp || direction == Direction::kDown);
  return {kMostDmaPieces, crosses_link ? kLinkBatchBytes : kLocalBatchBytes};
}

Route RouteChooser::Choose(Direction direction, size_t pieces, uint64_t bytes,
                           bool kernel) const {
  if (pieces < 2 || direction == Direction::kPeer ||
      direction == Direction::kZero) {
    return Route::kLoop;
  }
  const uint64_t mean_bytes = bytes / pieces;
  if (kernel && pieces >= kFewestKernelPieces &&
      mean_bytes <= kKernelPieceBytes && bytes <= Batch::kMaxKernelBytes) {
    return Route::kKernel;
  }
  // For 8-32 KiB uploads, the batched call is half as fast as separate calls.
  const bool loop_is_faster = direction == Direction::kUp &&
                              mean_bytes > 8 * kKiB && mean_bytes < 32 * kKiB;
  return has_batch_call_ && !loop_is_faster ? Route::kBatchCall : Route::kLoop;
}

// The worst usual launch delay, plus the copy at a tenth of the link's rate.
Clock::duration RouteChooser::KernelAllowance(uint64_t bytes) {
  constexpr uint64_t kBytesPerNanosecond = 5;
  return std::chrono::microseconds(500) +
         std::chrono::nanoseconds(bytes / kBytesPerNanosecond);
}

// The first back-off is short, because one late batch may be only jitter.
void RouteChooser::LateKernelEnded(Instant now) {
  constexpr std::chrono::milliseconds kFirstBackoff(4);
  constexpr int kMostDoublings = 8;
  --late_batchers_;
  backoff_until_ = now + kFirstBackoff * (1 << late_in_a_row_);
  late_in_a_row_ = std::min(late_in_a_row_ + 1, kMostDoublings);
}

}  // namespace berth::internal
