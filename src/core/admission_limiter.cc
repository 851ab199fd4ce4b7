#include "core/admission_limiter.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <thread>

#include "core/futex.h"

namespace berth::internal {

AdmissionLimiter::Permit AdmissionLimiter::Retry(uint64_t bytes) {
  while (true) {
    left_seen_ = left_.load() / kOneLeft;
    left_bytes_seen_ = left_bytes_.load();
    if (closed() || !HasRoom(bytes)) return {};
    if (Permit permit = TryEnter(bytes)) return permit;
  }
}

bool AdmissionLimiter::AwaitRoom(uint64_t bytes, Instant deadline) {
  static_assert(std::endian::native == std::endian::little,
                "it sleeps on the first half of `left_`");
  for (Instant now = Clock::now(); now < deadline; now = Clock::now()) {
    const uint64_t left = left_.fetch_or(kSleeping) | kSleeping;
    if (closed()) break;
    if (HasRoom(Counted(bytes))) return true;
    SleepWhile(&left_, static_cast<uint32_t>(left), deadline - now);
  }
  return false;
}

void AdmissionLimiter::Close() {
  entered_.fetch_or(kClosed);
  // Being turned away is a leaving, which wakes those who wait for room.
  Enter();
}

void AdmissionLimiter::Wake() {
  left_.fetch_and(~kSleeping);
  WakeSleepers(&left_);
}

// Polls, so that leaving stays one atomic add. Only shutdown waits here.
void AdmissionLimiter::Drain() const {
  constexpr std::chrono::microseconds kLongestNap(2000);
  for (std::chrono::microseconds nap(20); depth() != 0;
       nap = std::min(2 * nap, kLongestNap)) {
    std::this_thread::sleep_for(nap);
  }
}

}  // namespace berth::internal
