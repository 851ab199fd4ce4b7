// Shuts services down when the process exits. A driver can shut down before the
// static destructors run, and a leaked service has no destructor to run at all.

#ifndef BERTH_SERVICE_PROCESS_EXIT_H_
#define BERTH_SERVICE_PROCESS_EXIT_H_

#include <chrono>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "backend/registry.h"
#include "core/clock.h"

namespace berth::internal {

class Runtime;

// Has `runtime` shut down at exit, before the driver of `backend` is. That
// back end must have been opened. Thread-safe.
void ShutDownAtExit(const std::shared_ptr<Runtime>& runtime,
                    const Registered& backend);

// Whether exit() has been called. If another thread than the main one called
// it, this is known only once Berth's exit handler runs.
bool ProcessIsExiting();

// How long exit waits for work that does not move.
inline constexpr std::chrono::seconds kLongestExitWait(5);

// Whether to give up a wait that began at `start`, so that exit can go on.
inline bool ExitCannotWaitLonger(Instant start) {
  return ProcessIsExiting() && Clock::now() - start > kLongestExitWait;
}

// Shuts them all down, and waits for each only while its work moves.
absl::Status ShutDownForExit(
    std::span<const std::shared_ptr<Runtime>> runtimes);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_PROCESS_EXIT_H_
