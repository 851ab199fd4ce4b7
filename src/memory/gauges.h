#ifndef BERTH_MEMORY_GAUGES_H_
#define BERTH_MEMORY_GAUGES_H_

#include <algorithm>
#include <cstdint>

#include "berth/stats.h"

namespace berth::internal {

inline void Raise(Gauge& gauge, uint64_t amount) {
  gauge.current += amount;
  gauge.accumulated += amount;
  gauge.peak = std::max(gauge.peak, gauge.current);
}

inline void Lower(Gauge& gauge, uint64_t amount) {
  gauge.current -= amount;
  gauge.freed += amount;
}

inline void Set(Gauge& gauge, uint64_t value) {
  value > gauge.current ? Raise(gauge, value - gauge.current)
                        : Lower(gauge, gauge.current - value);
}

enum class Reset : uint8_t { kPeaks, kAccumulated };

void Apply(Reset reset, MemoryStats& stats);

}  // namespace berth::internal

#endif  // BERTH_MEMORY_GAUGES_H_
