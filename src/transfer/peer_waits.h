#ifndef BERTH_TRANSFER_PEER_WAITS_H_
#define BERTH_TRANSFER_PEER_WAITS_H_

#include <algorithm>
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
    // Only this thread writes `waits_`, so it can read it without the lock.
    if (waits == ABSL_TS_UNCHECKED_READ(waits_)) return;
    const SpinLockHolder lock(mutex_);
    waits_.swap(waits);
  }

  // When this device's oldest wait for `processor` began, or kNever.
  Instant On(const Processor& processor) const {
    const SpinLockHolder lock(mutex_);
    Instant earliest = kNever;
    for (const auto& [awaited, since] : waits_) {
      if (awaited == &processor) earliest = std::min(earliest, since);
    }
    return earliest;
  }

 private:
  mutable SpinLock mutex_;
  List waits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_PEER_WAITS_H_
