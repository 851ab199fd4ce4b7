#include "transfer/job.h"

#include "berth/backend/copy_queue.h"
#include "transfer/footprint.h"

namespace berth::internal {

// `check_window` starts small, so the first batch goes early, and then doubles.
// A conflict halves the window, so conflicting pieces are not rechecked often.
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
