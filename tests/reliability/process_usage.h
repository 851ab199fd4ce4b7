// Measures this process's memory, threads and file descriptors.

#ifndef BERTH_TESTS_RELIABILITY_PROCESS_USAGE_H_
#define BERTH_TESTS_RELIABILITY_PROCESS_USAGE_H_

#include <cstdint>
#include <iosfwd>
#include <span>

namespace berth::test {

struct ProcessUsage {
  static ProcessUsage Measure();
  // Takes the median of each field separately. `samples` must not be empty.
  static ProcessUsage Median(std::span<const ProcessUsage> samples);

  uint64_t resident_bytes = 0;
  // Bytes in use from malloc. `resident_bytes` includes malloc's free lists,
  // which would hide a slow leak.
  uint64_t heap_bytes = 0;
  uint64_t threads = 0;
  uint64_t descriptors = 0;
};

std::ostream& operator<<(std::ostream& out, const ProcessUsage& usage);

// Whether no field has grown by more than the same field of `slack`.
bool IsFlat(const ProcessUsage& before, const ProcessUsage& after,
            const ProcessUsage& slack);

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_PROCESS_USAGE_H_
