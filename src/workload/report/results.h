// The results of simulations, before they are formatted.

#ifndef BERTH_WORKLOAD_REPORT_RESULTS_H_
#define BERTH_WORKLOAD_REPORT_RESULTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "berth/simulate.h"
#include "workload/cluster_simulator.h"
#include "workload/simulator.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// One combination of a sweep's settings.
struct RunSettings {
  SimulateOptions options = {};
  uint64_t seed = 1;
};

struct SimulateReport {
  struct Run {
    std::string policy;
    RunSettings settings;
    // Only the runs with the first combination keep their timelines.
    Simulation simulation;
  };

  std::string name = {};
  SweepOptions sweep = {};
  Trace trace = {};
  // Never empty, and in the order that berth::Sweep documents.
  std::vector<Run> runs = {};
};

struct ClusterReport {
  struct Run {
    ClusterScenario scenario;
    ClusterSimulation simulation = {};

    RunSettings settings() const { return {scenario.options, scenario.seed}; }
  };

  std::string name = {};
  SweepOptions sweep = {};
  Trace trace = {};
  // Never empty. All runs have the same nodes and latency.
  std::vector<Run> runs = {};
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_RESULTS_H_
