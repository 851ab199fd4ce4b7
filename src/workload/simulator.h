// Runs a trace through the service's Placer, in virtual time.

#ifndef BERTH_WORKLOAD_SIMULATOR_H_
#define BERTH_WORKLOAD_SIMULATOR_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "berth/policy.h"
#include "berth/simulate.h"
#include "workload/outcome_counter.h"
#include "workload/percentiles.h"
#include "workload/traces/trace.h"

namespace berth::workload {

inline constexpr Nanos kPollPeriod = std::chrono::milliseconds(250);

struct Scenario {
  SimulateOptions options = {};
  // The common design, as a baseline: devices are read every kPollPeriod, and
  // not at each change, and placement does not count what it has sent them.
  bool polling = false;
  // The most figures in the timeline, over all devices. It gets at least 32
  // samples of each, unless this is 0.
  size_t timeline_points = 0;
};

struct Simulation : Outcome {
  uint64_t first_choice_refused = 0;
  // Of the placed requests.
  Percentiles wait = {};
};

// For any kind of simulation. Both errors are InvalidArgument.
absl::Status CheckOptions(const SimulateOptions& options);
absl::Status TooLate();

// Errors are as for berth::Simulate. Messages take no time, except for reports.
absl::StatusOr<Simulation> RunSimulation(const Trace& trace, Policy& policy,
                                         const Scenario& scenario);

// What a name on the command line stands for.
struct Contender {
  std::unique_ptr<Policy> policy;
  bool polling = false;
};

// A built-in policy, or `polling`, which is least-loaded in that design.
absl::StatusOr<Contender> MakeContender(absl::string_view name, uint64_t seed);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_SIMULATOR_H_
