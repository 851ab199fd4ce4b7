// Runs a trace through several clients' ClusterPlacers, in virtual time.

#ifndef BERTH_WORKLOAD_CLUSTER_SIMULATOR_H_
#define BERTH_WORKLOAD_CLUSTER_SIMULATOR_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/simulate.h"
#include "workload/outcome_counter.h"
#include "workload/traces/trace.h"

namespace berth::workload {

struct ClusterScenario {
  // `options.devices` lists the devices of each node. `options.snapshot_delay`
  // is added to `latency` for load reports.
  SimulateOptions options = {};
  uint64_t nodes = 1;
  // The number of independent clients. Requests go to them round-robin.
  uint64_t placers = 1;
  // The one-way latency of a message between a client and a node.
  absl::Duration latency = absl::Microseconds(100);
  // A built-in policy. Each placer has its own instance, seeded differently.
  std::string policy = "balanced";
  uint64_t seed = 1;
};

struct ClusterSimulation {
  uint64_t placed = 0;
  uint64_t rejected = 0;
  // Requests that a node refused at least once.
  uint64_t retried = 0;
  // Refusals by nodes: the total, and the most that any one request had.
  uint64_t retries = 0;
  uint64_t most_retries = 0;
  // The time from a placed request's arrival until its client has the memory.
  Percentiles wait = {};
  // The largest fraction of the cluster's memory that was in use at once.
  double peak_utilisation = 0;
  // Load reports that reached each placer.
  uint64_t reports = 0;
  // The virtual time of the last load report.
  Nanos span = {};
};

// InvalidArgument for a bad policy or options, or a cluster that is too large.
absl::Status CheckScenario(const ClusterScenario& scenario);

// Simulated devices only count bytes, with no rounding or fragmentation. All
// parts of a request go to one node. Only messages take time.
absl::StatusOr<ClusterSimulation> SimulateCluster(
    const Trace& trace, const ClusterScenario& scenario);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_CLUSTER_SIMULATOR_H_
