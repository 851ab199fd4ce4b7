// Arithmetic on trace time that saturates at kEndOfTime. No argument may be
// negative.

#ifndef BERTH_WORKLOAD_VIRTUAL_TIME_H_
#define BERTH_WORKLOAD_VIRTUAL_TIME_H_

#include <cstdint>

#include "workload/traces/trace.h"

namespace berth::workload {

inline constexpr Nanos kEndOfTime = Nanos::max();

constexpr Nanos CappedSum(Nanos a, Nanos b) {
  return b >= kEndOfTime - a ? kEndOfTime : a + b;
}

constexpr Nanos Scaled(Nanos time, double factor) {
  // Avoids rounding: a double holds only some 100 days of nanoseconds exactly.
  if (factor == 1) return time;
  const double count = static_cast<double>(time.count()) * factor;
  return count < 0x1p63 ? Nanos(static_cast<int64_t>(count)) : kEndOfTime;
}

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_VIRTUAL_TIME_H_
