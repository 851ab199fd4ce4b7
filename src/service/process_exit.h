// Shuts services down when the process exits. A driver can shut down before the
// static destructors run, and a leaked service has no destructor to run at all.

#ifndef BERTH_SERVICE_PROCESS_EXIT_H_
#define BERTH_SERVICE_PROCESS_EXIT_H_

#include <memory>
#include <vector>

#include "core/clock.h"

namespace berth::internal {

class Runtime;

// Shuts `runtime` down at exit, before the drivers of its devices shut down.
// Call it once the devices are open. Thread-safe.
void ShutDownAtExit(const std::shared_ptr<Runtime>& runtime);

// Shuts services down as the exit handler does: their requests may finish for
// as long as they make progress, and are then cancelled.
void ShutDownForExit(const std::vector<std::weak_ptr<Runtime>>& runtimes);

// Whether to give up a wait for one of the application's streams that began at
// `start`: the exit handler has run, and the wait has lasted 5 s.
bool ExitWaitTimedOut(Instant start);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_PROCESS_EXIT_H_
