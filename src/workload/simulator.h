// Runs a trace through the service's Placer, in virtual time.

#ifndef BERTH_WORKLOAD_SIMULATOR_H_
#define BERTH_WORKLOAD_SIMULATOR_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "berth/policy.h"
#include "berth/simulate.h"
#include "workload/outcome_counter.h"
#include "workload/traces/trace.h"

namespace berth::workload {

inline constexpr Nanos kPollPeriod = std::chrono::milliseconds(250);

// A timeline has from half of this many samples to this many.
inline constexpr size_t kTimelineSamples = 1024;

struct Scenario {
  SimulateOptions options = {};
  // Simulates the usual design, as a baseline: load is polled every
  // kPollPeriod, and placement ignores its own decisions since the last poll.
  bool polling = false;
  bool keep_timeline = false;
  bool keep_decisions = false;
};

// What became of a request. It has no devices if it was rejected.
struct RequestDecision {
  absl::InlinedVector<int, 2> devices = {};
  Nanos wait = {};
};

struct Simulation : PlacementOutcome {
  uint64_t first_choice_refused = 0;
  // How long the placed requests waited for memory.
  Percentiles wait = {};
  // For each request of the trace, if the scenario keeps them.
  std::vector<RequestDecision> decisions = {};
};

// Both simulators' InvalidArgument errors: bad options, and time overflow.
absl::Status CheckOptions(const SimulateOptions& options);
absl::Status TimeOverflowError();

// Fails as berth::Simulate does. Only load snapshots have a simulated latency.
absl::StatusOr<Simulation> RunSimulation(const Trace& trace, Policy& policy,
                                         const Scenario& scenario);

// What a name in `berth simulate --policy` selects.
struct PolicySetup {
  std::shared_ptr<Policy> policy;
  bool polling = false;
};

// `name` is a built-in policy, or "polling": least-loaded on polled load.
absl::StatusOr<PolicySetup> MakePolicySetup(absl::string_view name,
                                            uint64_t seed);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_SIMULATOR_H_
