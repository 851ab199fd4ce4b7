#ifndef BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_
#define BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_

#include <caf/fwd.hpp>

namespace berth::internal {

// Gives the system that is started from `config` a scheduler with one worker,
// whose threads start here. False if they cannot. CAF's own schedulers start
// theirs in the system's constructor, which crashes if one fails. `caf::aout`
// does not work in such a system.
[[nodiscard]] bool LoadScheduler(caf::actor_system_config& config);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_
