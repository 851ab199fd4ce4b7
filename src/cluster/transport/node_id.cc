#include "cluster/transport/node_id.h"

#include <unistd.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <cstdint>
#include <random>
#include <utility>

namespace berth::cluster {
namespace {

// Overwrites CAF's node id, which has no setting. This module takes the last
// slot, so it runs after the middleman sets the id and before any actor spawns.
class NodeIdModule final : public caf::actor_system::module {
 public:
  NodeIdModule(caf::actor_system& system, caf::node_id node)
      : system_(system), node_(std::move(node)) {}

  void init(caf::actor_system_config& /*config*/) override {
    const_cast<caf::node_id&>(system_.node()) = node_;
  }
  void start() override {}
  void stop() override {}
  id_t id() const override { return network_manager; }
  void* subtype_ptr() override { return this; }

 private:
  caf::actor_system& system_;
  const caf::node_id node_;
};

}  // namespace

caf::node_id RandomNodeId() {
  std::random_device random;
  caf::node_id::default_data::host_id_type host;
  for (uint8_t& byte : host) byte = static_cast<uint8_t>(random());
  return caf::make_node_id(static_cast<uint32_t>(getpid()), host);
}

void SetNodeId(caf::actor_system_config& config, caf::node_id id) {
  config.module_factories.emplace_back(
      [id = std::move(id)](caf::actor_system& system) {
        return new NodeIdModule(system, id);
      });
}

}  // namespace berth::cluster
