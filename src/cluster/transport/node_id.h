// CAF's node id, which names an actor system to its peers.

#ifndef BERTH_CLUSTER_TRANSPORT_NODE_ID_H_
#define BERTH_CLUSTER_TRANSPORT_NODE_ID_H_

#include <caf/fwd.hpp>
#include <caf/node_id.hpp>

namespace berth::cluster {

// A random id to replace CAF 0.17's default, which is built from the MAC
// addresses and the process id. Processes in containers often share both.
caf::node_id RandomNodeId();

// Gives `id` to the actor system that is started from `config`.
void SetNodeId(caf::actor_system_config& config, caf::node_id id);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_NODE_ID_H_
