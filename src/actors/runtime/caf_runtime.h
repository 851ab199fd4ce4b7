#ifndef BERTH_ACTORS_RUNTIME_CAF_RUNTIME_H_
#define BERTH_ACTORS_RUNTIME_CAF_RUNTIME_H_

#include <memory>

#include "actors/runtime/actor_runtime.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace berth::internal {

// Makes a runtime that gives each actor its own thread. The actors run in
// `host`, which must last until Close, or if that is null in a new CAF system.
std::unique_ptr<ActorRuntime> MakeCafRuntime(caf::actor_system* host = nullptr);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_CAF_RUNTIME_H_
