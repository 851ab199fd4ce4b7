#include "transfer/job.h"

#include "berth/backend/copy_queue.h"
#include "transfer/footprint.h"

namespace berth::internal {

// The window starts small, to submit the first batch early, and then doubles.
// It halves on a conflict, so a list with many is not checked over and over.
void Job::CheckMorePieces() {
  constexpr size_t kFirstWindow = 256;
  size_t count =
      std::min(check_window == 0 ? kFirstWindow : check_window, pieces.size());
  for (; count > 1; count /= 2) {
    const std::span<const Piece> window = pieces.first(count);
    if (AreIndependent(window, Footprint::Of(window))) break;
  }
  unchecked = pieces.size() - count;
  check_window = std::min(2 * count, backend::Batch::kMaxKernelPieces);
}

}  // namespace berth::internal
