// Placement statistics, measured the same way in a simulation and in a replay.

#ifndef BERTH_WORKLOAD_OUTCOME_COUNTER_H_
#define BERTH_WORKLOAD_OUTCOME_COUNTER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Nearest-rank percentiles, so each value is one of the samples.
struct Percentiles {
  Nanos median = {};
  Nanos p90 = {};
  Nanos p99 = {};
  Nanos max = {};
};

// All zero if there are no samples.
Percentiles PercentilesOf(std::vector<Nanos> samples);

// The fraction of each device's memory in use at times 0, `step`, 2 * `step`...
struct Timeline {
  Nanos step = Nanos(1);
  // Indexed by time step, then by device.
  std::vector<std::vector<double>> samples = {};
};

struct PlacementOutcome {
  static constexpr int16_t kRejected = -1;

  uint64_t placed = 0;
  // Requests that no device had room for in time.
  uint64_t rejected = 0;
  // The most bytes that placed requests held at once, before any rounding.
  uint64_t peak_live_bytes = 0;
  // The time from the first request's arrival to the last free.
  Nanos span = {};
  // SimulateResult documents the next four fields. Averages are over `span`.
  double utilisation = 0;
  double imbalance = 0;
  uint64_t affinity_repeats = 0;
  uint64_t affinity_hits = 0;
  // For each device, how many buffers were placed on it.
  std::vector<uint64_t> buffers_on = {};
  // For each request, the device of its first buffer, or kRejected.
  std::vector<int16_t> device_of = {};
  Timeline timeline = {};
};

// Accumulates a PlacementOutcome. A `request` is an index into the trace, which
// must outlive the counter. `now` is clamped to never go back. Not thread-safe.
class OutcomeCounter {
 public:
  // The timeline will have from `most_samples` / 2 to `most_samples` samples.
  // `most_samples` must be even, and 0 means no timeline.
  OutcomeCounter(const Trace& trace, std::vector<uint64_t> capacities,
                 size_t most_samples = 0);

  // `devices` has an entry for each of the request's buffers.
  void Place(Nanos now, size_t request, std::span<const int> devices);
  void Free(Nanos now, size_t request, int device);

  // Requests that were never placed count as rejected.
  PlacementOutcome Finish() &&;

 private:
  void AdvanceTo(Nanos now);
  void SampleBefore(Nanos now);
  void SetUsed(int device, uint64_t bytes);

  const Trace& trace_;
  const std::vector<uint64_t> capacities_;
  const size_t most_samples_;
  std::vector<uint64_t> used_bytes_;
  std::vector<double> shares_;
  uint64_t live_bytes_ = 0;
  // Integrals over time, in nanoseconds.
  double live_bytes_sum_ = 0;
  double imbalance_sum_ = 0;
  absl::flat_hash_map<uint64_t, int> last_device_of_key_;
  PlacementOutcome outcome_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_OUTCOME_COUNTER_H_
