// What became of a trace's requests, measured alike in simulation and replay.

#ifndef BERTH_WORKLOAD_OUTCOME_COUNTER_H_
#define BERTH_WORKLOAD_OUTCOME_COUNTER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// The share of each device that is in use at times 0, `step`, 2 * `step`...
struct Timeline {
  Nanos step = Nanos(1);
  // By time, then by device.
  std::vector<std::vector<double>> samples = {};
};

struct Outcome {
  static constexpr int16_t kRejected = -1;

  uint64_t placed = 0;
  // Requests that no device had room for in time.
  uint64_t rejected = 0;
  // Of the placed requests, as asked for.
  uint64_t peak_live_bytes = 0;
  // From the first arrival to the last departure.
  Nanos span = {};
  // As in SimulateResult. The averages are over `span`.
  double utilisation = 0;
  double imbalance = 0;
  uint64_t affinity_repeats = 0;
  uint64_t affinity_hits = 0;
  // For each device, the buffers that went there.
  std::vector<uint64_t> buffers_on = {};
  // For each request, the device of its first buffer, or kRejected.
  std::vector<int16_t> device_of = {};
  Timeline timeline = {};
};

// Builds an Outcome. Requests are indices into the trace, which must outlive
// it. A time before the latest so far counts as that one. Not thread-safe.
class OutcomeCounter {
 public:
  // The timeline gets from half of `most_samples`, which is even, to all.
  OutcomeCounter(const Trace& trace, std::vector<uint64_t> capacities,
                 size_t most_samples = 0);

  // `devices` has one for each of the request's parts.
  void Place(Nanos now, size_t request, std::span<const int> devices);
  void Free(Nanos now, size_t request, int device);

  // What was never placed counts as rejected.
  Outcome Finish() &&;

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
  Outcome outcome_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_OUTCOME_COUNTER_H_
