#ifndef BERTH_TESTS_SIMULATION_SIMULATED_RUNTIME_H_
#define BERTH_TESTS_SIMULATION_SIMULATED_RUNTIME_H_

#include <memory>

#include "actors/runtime/actor_runtime.h"
#include "simulation/world.h"

namespace berth::simulation {

// Returns an ActorRuntime whose actors and workers take turns in `world`, which
// must outlive it. Each mailbox keeps its order; all other timing is drawn from
// the seed.
std::unique_ptr<internal::ActorRuntime> MakeActorRuntime(World& world);

// The simulated runtime's wall-clock time at `instant`.
inline absl::Time WallTimeAt(Instant instant) {
  return absl::UnixEpoch() + absl::FromChrono(instant.time_since_epoch());
}

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_SIMULATED_RUNTIME_H_
