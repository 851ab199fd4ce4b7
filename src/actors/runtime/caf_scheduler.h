#ifndef BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_
#define BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_

#include <caf/fwd.hpp>

namespace berth::internal {

// Gives the system built from `config` a one-worker scheduler, whose threads
// start now. False if a thread cannot start. CAF's own schedulers start their
// threads in the system's constructor, which crashes if a start fails.
// `caf::aout` does not work with this scheduler.
[[nodiscard]] bool LoadScheduler(caf::actor_system_config& config);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_CAF_SCHEDULER_H_
