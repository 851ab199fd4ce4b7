#ifndef BERTH_ACTORS_STAGE_H_
#define BERTH_ACTORS_STAGE_H_

#include <memory>

#include "actors/device_actor.h"
#include "actors/placement_actor.h"
#include "actors/pool_actor.h"
#include "actors/station.h"

namespace berth::internal {

// Runs behaviours as CAF actors, each on a thread of its own, and connects
// their addresses. Its source file is the only one that sees CAF.
class Stage {
 public:
  Stage();
  // Closes the addresses, lets each actor finish its mailbox, and joins.
  ~Stage();

  // The arguments must outlive the stage.
  void Spawn(DeviceActor& behaviour, Station& station);
  void Spawn(PoolActor& behaviour, Station& station);
  void Spawn(PlacementActor& behaviour, PlacementPort& port);

 private:
  struct System;

  const std::unique_ptr<System> system_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_STAGE_H_
