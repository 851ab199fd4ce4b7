// Other workloads made from a pod list, to show that no policy is tuned to it.

#ifndef BERTH_BENCH_PUBLISHED_VARIANTS_H_
#define BERTH_BENCH_PUBLISHED_VARIANTS_H_

#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "bench/published/cluster.h"

namespace berth::published {

// Changes the mix of pods. `variant` is multi-gpu, sharing, cpu-heavy or
// gpu-spec. The cluster must have a GPU.
absl::Status Reweight(absl::string_view variant, ClusterTrace& cluster);

// Keeps one in `stride` of the pods and of the nodes.
void Thin(size_t stride, ClusterTrace& cluster);

}  // namespace berth::published

#endif  // BERTH_BENCH_PUBLISHED_VARIANTS_H_
