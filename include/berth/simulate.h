// Tries a placement policy on a trace, in virtual time, as `berth simulate`
// does. Link berth::simulate. These structs grow only at the end.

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
  // Requests arrive this many times as fast, and last as long as before.
  double load_factor = 1;
  // How late the devices' reports reach placement.
  absl::Duration snapshot_delay = absl::ZeroDuration();
  // How long each request may wait for memory.
  absl::Duration wait = absl::ZeroDuration();
};

struct SimulateResult {
  uint64_t placed = 0;
  uint64_t rejected = 0;
  // Rows that ask for no GPU, and so are no requests.
  uint64_t left_out = 0;
  // Requests for which the first device asked had no room.
  uint64_t first_choice_refused = 0;
  // Of the placed requests.
  absl::Duration median_wait = absl::ZeroDuration();
  absl::Duration p99_wait = absl::ZeroDuration();
  // Time averages, from 0 to 1: the share of all memory that is in use, and the
  // fullest device's share less the emptiest's.
  double utilisation = 0;
  double imbalance = 0;
  // Placed requests whose affinity key had been placed before, and those of
  // them that went where it last did.
  uint64_t affinity_repeats = 0;
  uint64_t affinity_hits = 0;
  // The trace is a recording that was not stopped, or lost rows, so the real
  // load was higher. That is also logged.
  bool incomplete = false;
};

// Reads a trace in any format that the `berth` program knows, and places it
// with the service's own code. `policy` is called on this thread, and must not
// be in use elsewhere. InvalidArgument for a bad trace or options; Internal if
// the policy throws, or chooses a device that was not offered.
absl::StatusOr<SimulateResult> Simulate(const std::string& trace_path,
                                        Policy& policy,
                                        const SimulateOptions& options = {});

}  // namespace berth

#endif  // BERTH_SIMULATE_H_
