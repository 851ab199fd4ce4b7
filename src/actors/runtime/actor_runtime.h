#ifndef BERTH_ACTORS_RUNTIME_ACTOR_RUNTIME_H_
#define BERTH_ACTORS_RUNTIME_ACTOR_RUNTIME_H_

#include "actors/device_actor.h"
#include "actors/host_actor.h"
#include "actors/placement_actor.h"
#include "actors/supervisor.h"
#include "core/environment.h"

namespace berth::internal {

// Runs behaviours as actors, and connects their addresses.
class ActorRuntime : public Environment {
 public:
  // The arguments must last until Close.
  virtual void Spawn(DeviceActor& behaviour, DeviceInbox& inbox) = 0;
  virtual void Spawn(HostActor& behaviour, DeviceInbox& inbox) = 0;
  virtual void Spawn(PlacementActor& behaviour,
                     PlacementHandle& actor_handle) = 0;
  virtual void Spawn(Supervisor& behaviour, SupervisorHandle& actor_handle) = 0;

  // Closes the addresses, and waits for each actor to finish its mailbox.
  virtual void Close() = 0;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_ACTOR_RUNTIME_H_
