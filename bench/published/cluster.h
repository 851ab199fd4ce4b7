// The pod and node lists of Alibaba's GPU cluster trace.

#ifndef BERTH_BENCH_PUBLISHED_CLUSTER_H_
#define BERTH_BENCH_PUBLISHED_CLUSTER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "placement/policies/node.h"

namespace berth::published {

// Shares are in thousandths of a GPU.
inline constexpr uint64_t kWholeGpu = 1000;
// The index in Extras of thousandths of a core. Index 1 is MiB of host memory.
inline constexpr size_t kCpu = 0;

struct ClusterTrace {
  std::vector<internal::Shape> pods;
  std::vector<internal::Node> nodes;

  // The GPU share that all pods ask for, and that all nodes have.
  uint64_t Demand() const;
  uint64_t Capacity() const;
};

// Finds columns by name, and ignores those it does not need. An error names the
// file and the line.
absl::StatusOr<ClusterTrace> ReadCluster(const std::string& pods_path,
                                         const std::string& nodes_path);

}  // namespace berth::published

#endif  // BERTH_BENCH_PUBLISHED_CLUSTER_H_
