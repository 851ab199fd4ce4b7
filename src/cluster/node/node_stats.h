// What a node tells its clients about its devices.

#ifndef BERTH_CLUSTER_NODE_NODE_STATS_H_
#define BERTH_CLUSTER_NODE_NODE_STATS_H_

#include <vector>

#include "absl/functional/any_invocable.h"
#include "berth/service.h"
#include "cluster/transport/protocol.h"

namespace berth::cluster {

// The loads for clients to place by, without waiting for any device. A freed
// buffer counts as free while its zeroing or its copies are still running, as
// an allocation waits for those.
std::vector<DeviceLoad> ReadPlacementLoads(const Service& service);

// Calls `done`, on any thread, with the `status`, `loads` and `memory` of a
// reply. `service` must outlive its own callbacks.
void CollectStats(const Service& service,
                  absl::AnyInvocable<void(wire::StatsReply)> done);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_NODE_STATS_H_
