#ifndef BERTH_SERVICE_AWAIT_FENCE_H_
#define BERTH_SERVICE_AWAIT_FENCE_H_

#include <chrono>
#include <thread>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "core/clock.h"
#include "service/process_exit.h"

namespace berth::internal {

inline void SleepBetweenPolls() {
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

// Blocks until the work before `fence` is over. Returns false if that work may
// still be running: the fence cannot be queried, or the process is exiting and
// the time limit for waits at exit has passed.
inline bool AwaitFence(Fence& fence) {
  const Instant start = Clock::now();
  while (true) {
    const absl::StatusOr<bool> passed = HasPassed(fence);
    if (HasStopped(passed)) return true;
    if (!passed.ok() || ExitWaitTimedOut(start)) return false;
    SleepBetweenPolls();
  }
}

}  // namespace berth::internal

#endif  // BERTH_SERVICE_AWAIT_FENCE_H_
