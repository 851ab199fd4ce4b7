#include "bench/published/variants.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "placement/policies/seeded_rng.h"
#include "workload/traces/text.h"

namespace berth::published {
namespace {

using internal::Node;
using internal::Shape;

bool IsMultiGpu(const Shape& pod) { return pod.gpus > 1; }
bool IsSharing(const Shape& pod) {
  return pod.gpus == 1 && pod.share < kWholeGpu;
}
// Over 16 cores for each whole GPU, which includes pods without one.
bool IsCpuHeavy(const Shape& pod) {
  return pod.extras[kCpu] > 16 * pod.gpus * pod.share;
}

void Repeat(bool (*matches)(const Shape&), size_t times,
            ClusterTrace& cluster) {
  std::vector<Shape> pods;
  for (const Shape& pod : cluster.pods) {
    pods.insert(pods.end(), matches(pod) ? times : 1, pod);
  }
  cluster.pods = std::move(pods);
}

// Ties a third of the GPU pods to the model of some node that they fit.
void PinModels(ClusterTrace& cluster) {
  internal::SeededRng rng(1);
  for (Shape& pod : cluster.pods) {
    if (pod.gpus == 0 || rng.Below(3) != 0) continue;
    const Node& node = cluster.nodes[rng.Below(cluster.nodes.size())];
    if (node.Fits(pod)) pod.models = node.model;
  }
}

template <typename T>
void KeepOneIn(size_t stride, std::vector<T>& items) {
  size_t kept = 0;
  for (size_t i = 0; i < items.size(); i += stride) items[kept++] = items[i];
  items.resize(kept);
}

}  // namespace

absl::Status Reweight(absl::string_view variant, ClusterTrace& cluster) {
  if (variant == "multi-gpu") {
    Repeat(IsMultiGpu, 10, cluster);
  } else if (variant == "sharing") {
    Repeat(IsSharing, 5, cluster);
  } else if (variant == "cpu-heavy") {
    Repeat(IsCpuHeavy, 2, cluster);
  } else if (variant == "gpu-spec") {
    PinModels(cluster);
  } else {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no variant ", workload::Quote(variant),
        "; the choices are multi-gpu, sharing, cpu-heavy, gpu-spec"));
  }
  return absl::OkStatus();
}

void Thin(size_t stride, ClusterTrace& cluster) {
  KeepOneIn(stride, cluster.pods);
  KeepOneIn(stride, cluster.nodes);
}

}  // namespace berth::published
