#ifndef BERTH_ACTORS_RUNTIME_ACTOR_RUNTIME_H_
#define BERTH_ACTORS_RUNTIME_ACTOR_RUNTIME_H_

#include <memory>

#include "actors/device_actor.h"
#include "actors/host_actor.h"
#include "actors/placement_actor.h"
#include "actors/spill/spill_actor.h"
#include "actors/supervisor.h"
#include "core/environment.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}  // namespace caf

namespace berth::internal {

// Runs each behaviour (a class that handles messages, but has no thread) as an
// actor, and connects the ActorRefs that send messages to that actor.
class ActorRuntime : public Environment {
 public:
  // The arguments must last until Close.
  virtual void Spawn(DeviceActor& behaviour, DeviceInbox& inbox) = 0;
  virtual void Spawn(HostActor& behaviour, DeviceInbox& inbox) = 0;
  virtual void Spawn(PlacementActor& behaviour, PlacementHandle& handle) = 0;
  virtual void Spawn(SpillActor& behaviour, SpillHandle& handle) = 0;
  virtual void Spawn(Supervisor& behaviour, SupervisorHandle& handle) = 0;

  // Closes the ActorRefs, and waits for each actor to empty its mailbox.
  virtual void Close() = 0;
};

// Makes a runtime that gives each actor its own thread. The actors run in
// `host`, which must last until Close, or if that is null in a new CAF system.
std::unique_ptr<ActorRuntime> MakeCafRuntime(caf::actor_system* host = nullptr);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_ACTOR_RUNTIME_H_
