// Allocates through the CAF gateway, from an application's own actor.

#include <berth/caf.h>

#include <caf/all.hpp>
#include <memory>

int main() {
  caf::actor_system_config config;
  caf::actor_system system(config);
  const auto service = std::make_shared<berth::Service>(
      berth::StartService(system, {.devices = "cpu=64MiB"}).value());
  bool granted = false;
  const caf::scoped_actor self(system);
  self->request(berth::SpawnGateway(system, service).value(), caf::infinite,
                berth::gateway::Allocate(1024))
      .receive(
          [&](const berth::gateway::Allocated& reply) {
            granted = reply.result.ok();
          },
          [](const caf::error& /*error*/) {});
  service->Shutdown();
  return granted ? 0 : 1;
}
