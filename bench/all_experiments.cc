// The experiments of berth_bench.

#include <vector>

#include "bench/experiment.h"

namespace berth::bench {

std::vector<ExperimentGroup> ExperimentGroups() {
  return {GpuExperiments,      CpuExperiments,        HostCostExperiments,
          OrderingExperiments, CheckpointExperiments, SpillExperiments,
          HeapExperiments,     PlacementExperiments};
}

}  // namespace berth::bench
