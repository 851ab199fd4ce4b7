#ifndef BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_
#define BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_

#include <caf/fwd.hpp>

namespace berth::internal {

// Makes the system built from `config` use a scheduler with one worker, and
// starts its threads now. False if they cannot start. CAF's own schedulers
// start theirs in the system's constructor, which crashes if one fails.
// `caf::aout` does not work with this scheduler.
[[nodiscard]] bool LoadScheduler(caf::actor_system_config& config);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_
