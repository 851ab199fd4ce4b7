#include "core/admission_limiter.h"

#include <bit>
#include <chrono>
#include <thread>

#include "core/futex.h"

namespace berth::internal {

AdmissionLimiter::Permit AdmissionLimiter::Retry(uint64_t bytes) {
  while (true) {
    released_seen_ = released_.load() / kOneRelease;
    released_bytes_seen_ = released_bytes_.load();
    if (closed() || !HasRoom(bytes)) return {};
    if (Permit permit = TryEnter(bytes)) return permit;
  }
}

bool AdmissionLimiter::AwaitRoom(uint64_t bytes, Instant deadline) {
  static_assert(std::endian::native == std::endian::little,
                "the futex is the low half of `released_`");
  for (Instant now = Clock::now(); now < deadline; now = Clock::now()) {
    const uint64_t released = released_.fetch_or(kSleeping) | kSleeping;
    if (closed()) break;
    if (HasRoom(Counted(bytes))) return true;
    SleepWhile(&released_, static_cast<uint32_t>(released), deadline - now);
  }
  return false;
}

void AdmissionLimiter::Close() {
  entered_.fetch_or(kClosed);
  // A refused Enter counts as a release, so this wakes threads in AwaitRoom.
  Enter();
}

void AdmissionLimiter::Wake() {
  released_.fetch_and(~kSleeping);
  WakeSleepers(&released_);
}

// Polls, so that releasing a permit stays one atomic add. Only shutdown waits.
void AdmissionLimiter::Drain() const {
  constexpr std::chrono::microseconds kLongestSleep(2000);
  for (std::chrono::microseconds pause(20); depth() != 0;
       pause = std::min(2 * pause, kLongestSleep)) {
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace berth::internal
