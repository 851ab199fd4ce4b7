// The clock that deadlines run on. It does not jump when the date is set.

#ifndef BERTH_CORE_CLOCK_H_
#define BERTH_CORE_CLOCK_H_

#include <chrono>

#include "absl/time/time.h"

namespace berth::internal {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;

inline constexpr Instant kNever = Instant::max();
// A wake-up time that means "do not sleep at all".
inline constexpr Instant kAtOnce = Instant::min();

// Returns `now` + `delay`, or kNever if the delay is 100 years or more.
inline Instant Later(Instant now, absl::Duration delay) {
  constexpr absl::Duration kForever = absl::Hours(24 * 365 * 100);
  if (delay >= kForever) return kNever;
  if (delay <= absl::ZeroDuration()) return now;
  return now + absl::ToChronoNanoseconds(delay);
}

}  // namespace berth::internal

#endif  // BERTH_CORE_CLOCK_H_
