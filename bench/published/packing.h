// The protocol of Weng et al.: pods arrive, never leave, and fill a cluster.

#ifndef BERTH_BENCH_PUBLISHED_PACKING_H_
#define BERTH_BENCH_PUBLISHED_PACKING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "bench/published/cluster.h"
#include "berth/policy.h"
#include "placement/policies/packer.h"

namespace berth::published {

// One seed's input: the pods in order of arrival, asking for up to 130% of the
// GPUs, and the nodes in the order that breaks ties. Some pod of `listed` must
// ask for a GPU.
absl::StatusOr<ClusterTrace> DrawTrial(const ClusterTrace& listed,
                                       uint64_t seed);

// These place each pod that fits, and return the percentage of GPUs allocated.

// Each pod goes to the node that `packer` rates best.
double PackByRatings(ClusterTrace trial, internal::Packer& packer);

// For a policy that knows only devices. It is offered the nodes that fit, each
// as one device, and then the chosen node's GPUs.
double PackByChoices(ClusterTrace trial, Policy& policy);

}  // namespace berth::published

#endif  // BERTH_BENCH_PUBLISHED_PACKING_H_
