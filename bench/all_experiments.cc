// The experiments of berth_bench.

#include <vector>

#include "bench/experiment.h"

namespace berth::bench {

std::vector<ExperimentGroup> ExperimentGroups() {
  std::vector<ExperimentGroup> groups = {
      GpuExperiments,      CpuExperiments,        HostCostExperiments,
      OrderingExperiments, CheckpointExperiments, SpillExperiments,
      HeapExperiments,     PlacementExperiments};
#ifdef BERTH_HAS_OPENCL
  groups.push_back(OpenClExperiments);
#endif
  return groups;
}

}  // namespace berth::bench
