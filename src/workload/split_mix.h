#ifndef BERTH_WORKLOAD_SPLIT_MIX_H_
#define BERTH_WORKLOAD_SPLIT_MIX_H_

#include <cstdint>

namespace berth::workload {

// Element `index` of the SplitMix64 sequence that starts from `seed`. It takes
// constant time, and is the same on every platform.
constexpr uint64_t SplitMix(uint64_t seed, uint64_t index) {
  uint64_t z = seed + (index + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_SPLIT_MIX_H_
