// Runs a placement policy on a trace of allocations, with a simulated clock, as
// `berth simulate` does. Link berth::simulate. These structs grow only at the
// end.

#ifndef BERTH_SIMULATE_H_
#define BERTH_SIMULATE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/policy.h"

namespace berth {

struct SimulateOptions {
  // As Options::devices. No hardware is opened, so each entry needs a size.
  std::string devices = "cpu=8x24GiB";
  // Multiplies the trace's arrival rate. Each request's duration is unchanged.
  double load_factor = 1;
  // The simulated delay before the policy sees a change in a device's load.
  absl::Duration snapshot_delay = absl::ZeroDuration();
  // How long each request may wait for memory.
  absl::Duration wait = absl::ZeroDuration();
};

struct SimulateResult {
  uint64_t placed = 0;
  uint64_t rejected = 0;
  // Trace rows that were skipped because they ask for no GPU.
  uint64_t left_out = 0;
  // Requests for which the first device asked had no room.
  uint64_t first_choice_refused = 0;
  // How long the placed requests waited for memory.
  absl::Duration median_wait = absl::ZeroDuration();
  absl::Duration p99_wait = absl::ZeroDuration();
  // Time averages, from 0 to 1: the fraction of all memory that is in use, and
  // the difference in that fraction between the fullest and the emptiest
  // device.
  double utilisation = 0;
  double imbalance = 0;
  // Placed requests whose affinity key had been placed before, and how many of
  // those went to the same device as the key's previous request.
  uint64_t affinity_repeats = 0;
  uint64_t affinity_hits = 0;
  // Whether the trace is a recording that was not stopped or lost rows, so that
  // the real load was higher. Simulate also logs this.
  bool incomplete = false;
};

// Reads a trace in any format that the `berth` program knows, and places its
// requests with the same code as a real service. `policy` is called on this
// thread, and must not be in use elsewhere. InvalidArgument for a bad trace or
// options; Internal if the policy throws, or chooses a device that was not
// offered.
absl::StatusOr<SimulateResult> Simulate(const std::string& trace_path,
                                        Policy& policy,
                                        const SimulateOptions& options = {});

}  // namespace berth

#endif  // BERTH_SIMULATE_H_
