// Runs placement policies on a trace of allocations, with a simulated clock, as
// `berth simulate` does. Link berth::simulate. These structs grow only at the
// end.

#ifndef BERTH_SIMULATE_H_
#define BERTH_SIMULATE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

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
  // Describes a table in no known format, as `--columns` does.
  std::string columns = {};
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
  // How the trace was read: its format, its unit of time, and the time from its
  // first request to its last.
  std::string format = {};
  std::string time_unit = {};
  absl::Duration trace_span = absl::ZeroDuration();
};

// Reads a trace in any format that the `berth` program knows, and places its
// requests with the same code as a real service. `policy` is called on this
// thread, and must not be in use elsewhere. InvalidArgument for a bad trace or
// options; Internal if the policy throws, or chooses a device that was not
// offered. A candidate's `taken_at` is the simulated time of its load, with the
// trace starting at the Unix epoch.
absl::StatusOr<SimulateResult> Simulate(const std::string& trace_path,
                                        Policy& policy,
                                        const SimulateOptions& options = {});

struct SweepPolicy {
  std::string name;
  // Makes the policy anew for each run. If it is null, `name` is that of a
  // built-in policy, or "polling".
  std::function<std::shared_ptr<Policy>(uint64_t seed)> make = nullptr;
};

// The settings are those of SimulateOptions. No list may be empty.
struct SweepOptions {
  std::string devices = "cpu=8x24GiB";
  std::vector<double> load_factors = {1};
  std::vector<absl::Duration> snapshot_delays = {absl::ZeroDuration()};
  std::vector<absl::Duration> waits = {absl::ZeroDuration()};
  std::vector<uint64_t> seeds = {1};
  std::string columns = {};
  // The files that `berth simulate` writes for --report, --timeline and
  // --decisions. Empty for none.
  std::string report_path = {};
  std::string timeline_path = {};
  std::string decisions_path = {};
};

struct SweepRow {
  std::string policy;
  SimulateOptions options;
  uint64_t seed = 0;
  SimulateResult result = {};
};

// Simulates each policy with each combination of the settings, on this thread.
// Policies vary fastest in the rows, then seeds, waits, delays and load
// factors. Fails as Simulate does, or with DataLoss if a file cannot be
// written.
absl::StatusOr<std::vector<SweepRow>> Sweep(
    const std::string& trace_path, const std::vector<SweepPolicy>& policies,
    const SweepOptions& options = {});

}  // namespace berth

#endif  // BERTH_SIMULATE_H_
