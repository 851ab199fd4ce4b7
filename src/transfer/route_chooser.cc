#include "transfer/route_chooser.h"

#include <algorithm>
#include <chrono>

#include "core/size.h"

namespace berth::internal {
namespace {

// A launch costs about as much as this many DMA copies.
constexpr size_t kFewestKernelPieces = 8;

// A stream takes about 1000 copies before the next call blocks, and has up to
// CopyQueue::kDepth batches.
constexpr size_t kMostDmaPieces = 200;

// Across the link this takes a third of a millisecond, so the gap between two
// batches costs under 1%. Device memory is some forty times faster.
constexpr uint64_t kLinkBatchBytes = Batch::kMaxKernelBytes;
constexpr uint64_t kLocalBatchBytes = 512 * kMiB;

}  // namespace

RouteChooser::Limits RouteChooser::LimitsFor(Direction direction,
                                             uint64_t first_bytes,
                                             bool kernel) {
  if (kernel && first_bytes <= kKernelPieceBytes) {
    return {Batch::kMaxKernelPieces, Batch::kMaxKernelBytes};
  }
  const bool crosses_link =
      direction == Direction::kUp || direction == Direction::kDown;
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
  // The batch call uploads pieces of these sizes at half a loop's rate.
  const bool loop_is_faster = direction == Direction::kUp &&
                              mean_bytes > 8 * kKiB && mean_bytes < 32 * kKiB;
  return has_batch_call_ && !loop_is_faster ? Route::kBatchCall : Route::kLoop;
}

// A launch's worst usual delay, and a tenth of the link's rate.
Clock::duration RouteChooser::KernelAllowance(uint64_t bytes) {
  constexpr uint64_t kBytesPerNanosecond = 5;
  return std::chrono::microseconds(500) +
         std::chrono::nanoseconds(bytes / kBytesPerNanosecond);
}

// The first rest is short, because one late batch may be only jitter.
void RouteChooser::LateKernelEnded(Instant now) {
  constexpr std::chrono::milliseconds kFirstRest(4);
  constexpr int kMostDoublings = 8;
  --late_batchers_;
  rest_until_ = now + kFirstRest * (1 << late_in_a_row_);
  late_in_a_row_ = std::min(late_in_a_row_ + 1, kMostDoublings);
}

}  // namespace berth::internal
