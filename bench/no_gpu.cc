// Stands in for gpu/ in a build without the CUDA Toolkit, and in
// berth_bench_compared.

#include "bench/experiment.h"

namespace berth::bench {

// This experiment never runs. It only shows the GPU rows as not measured.
std::vector<Experiment> GpuExperiments() {
  return {{"gpu/all", absl::ZeroDuration(), nullptr}};
}

absl::StatusOr<std::string> DescribeGpu(int /*ordinal*/) {
  return absl::NotFoundError("this build was made without the CUDA Toolkit");
}

}  // namespace berth::bench
