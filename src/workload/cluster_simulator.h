// Runs a trace through several clients' Placers, in virtual time.

#ifndef BERTH_WORKLOAD_CLUSTER_SIMULATOR_H_
#define BERTH_WORKLOAD_CLUSTER_SIMULATOR_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/simulate.h"
#include "workload/percentiles.h"
#include "workload/traces/trace.h"

namespace berth::workload {

struct ClusterScenario {
  // Its `devices` are those of each node, and its `snapshot_delay` comes on top
  // of the latency.
  SimulateOptions options = {};
  uint64_t nodes = 1;
  // Clients that know nothing of each other. Requests are dealt to them in
  // turn.
  uint64_t placers = 1;
  // Of a message, one way.
  absl::Duration latency = absl::Microseconds(100);
  // A built-in one. Each placer has its own, seeded differently.
  std::string policy = "least-loaded";
  uint64_t seed = 1;
};

struct ClusterSimulation {
  uint64_t placed = 0;
  uint64_t rejected = 0;
  // Requests that a node refused at least once.
  uint64_t retried = 0;
  // Refusals in all, and of the request that had the most.
  uint64_t retries = 0;
  uint64_t most_retries = 0;
  // From arrival until the placer has the grant, of the placed requests.
  Percentiles wait = {};
  // The most of all memory that was in use at once, from 0 to 1.
  double peak_utilisation = 0;
  // Load reports that reached each placer.
  uint64_t reports = 0;
  // Until the last event.
  Nanos span = {};
};

// InvalidArgument for a bad policy or options, or a cluster that is too large.
absl::Status CheckScenario(const ClusterScenario& scenario);

// A device here counts bytes, and neither rounds nor fragments. A group goes to
// one node. Nodes and placers take no time to think.
absl::StatusOr<ClusterSimulation> SimulateCluster(
    const Trace& trace, const ClusterScenario& scenario);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_CLUSTER_SIMULATOR_H_
