#ifndef BERTH_TRANSFER_PEER_WAITS_H_
#define BERTH_TRANSFER_PEER_WAITS_H_

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "backend/backend.h"
#include "core/clock.h"
#include "core/spin.h"

namespace berth::internal {

// How long a device has waited for its streams on peer GPUs, so that a stall
// there is blamed on the peer. One thread publishes, and any may read.
class PeerWaits {
 public:
  using List = absl::InlinedVector<std::pair<const Processor*, Instant>, 2>;

  void Publish(List waits) {
    if (waits == waits_) return;
    const std::lock_guard lock(mutex_);
    waits_.swap(waits);
  }

  // Since when the device has waited for `processor`, or kNever.
  Instant On(const Processor& processor) const {
    const std::lock_guard lock(mutex_);
    Instant earliest = kNever;
    for (const auto& [awaited, since] : waits_) {
      if (awaited == &processor) earliest = std::min(earliest, since);
    }
    return earliest;
  }

 private:
  mutable SpinLock mutex_;
  List waits_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_PEER_WAITS_H_
