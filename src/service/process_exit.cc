#include "service/process_exit.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/log.h"
#include "core/weak_list.h"
#include "service/runtime.h"

namespace berth::internal {
namespace {

std::atomic<bool> process_is_exiting = false;

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

// Shuts one service down at exit, and waits for its requests and callbacks.
class ExitWait {
 public:
  explicit ExitWait(std::shared_ptr<Runtime> runtime)
      : runtime_(std::move(runtime)), had_given_up_(runtime_->has_given_up()) {
    runtime_->BeginShutdown(absl::InfiniteFuture());
  }

  // Whether requests remain, and have made progress within the stall timeout.
  bool RequestsAreProgressing(Instant now) {
    // Syncing a large file can take minutes, and giving up would lose a save.
    if (!had_given_up_ && runtime_->IsWaitingForDisk()) {
      give_up_ = Later(now, runtime_->stall_timeout());
      return true;
    }
    if (!runtime_->HasRequests() || runtime_->has_given_up()) return false;
    if (Runtime::Progress seen = runtime_->ReadProgress(); seen != progress_) {
      progress_ = std::move(seen);
      give_up_ = Later(now, runtime_->stall_timeout());
    }
    return now < give_up_;
  }

  void Finish() {
    // An earlier Shutdown timed out, so do not wait for the remaining requests.
    if (had_given_up_) return;
    if (runtime_->HasRequests()) {
      Log(LogLevel::kWarning,
          absl::StrCat("at exit, cancelling requests that have not moved for ",
                       absl::FormatDuration(runtime_->stall_timeout())));
      runtime_->Shutdown(absl::Now()).IgnoreError();
    }
    // Wait with no timeout, as callbacks may be saving the application's data.
    while (runtime_->HasCallbacksToRun()) Pause();
    if (runtime_->has_given_up()) return;
    // Use a timeout here, since freeing memory can wait for running kernels.
    runtime_->Shutdown(absl::Now() + runtime_->stall_timeout()).IgnoreError();
  }

 private:
  std::shared_ptr<Runtime> runtime_;
  // Read first, since the supervisor also gives up on a stall during the exit.
  bool had_given_up_;
  Runtime::Progress progress_;
  Instant give_up_ = kNever;
};

// The services that the exit handler has yet to shut down.
WeakList<Runtime>& ExitList() { return WeakList<Runtime>::Get<ExitWait>(); }

void OnExit() { ShutDownForExit(ExitList().TakeAll()); }

}  // namespace

void ShutDownForExit(const std::vector<std::weak_ptr<Runtime>>& runtimes) {
  process_is_exiting = true;
  std::vector<ExitWait> waits;
  for (const std::weak_ptr<Runtime>& weak : runtimes) {
    std::shared_ptr<Runtime> runtime = weak.lock();
    if (runtime == nullptr || runtime->forked()) continue;
    waits.emplace_back(std::move(runtime));
  }
  // Wait for all services together, so several stuck ones cost one timeout.
  const auto is_progressing = [](ExitWait& wait) {
    return wait.RequestsAreProgressing(Clock::now());
  };
  while (std::ranges::count_if(waits, is_progressing) != 0) Pause();
  for (ExitWait& wait : waits) wait.Finish();
}

void ShutDownAtExit(const std::shared_ptr<Runtime>& runtime) {
  std::vector<const RegisteredBackend*> drivers;
  for (const std::shared_ptr<DeviceHandle>& device : runtime->devices()) {
    // A cpu device has no driver that could shut down before the service.
    if (!device->info.processor->properties().capabilities.host_addressable)
      drivers.push_back(device->info.backend);
  }
  if (!drivers.empty()) ExitList().Add(runtime);
  // Exit handlers run in reverse order, so OnExit runs before any handler that
  // the driver has registered so far.
  for (const RegisteredBackend* driver : drivers) {
    if (!driver->has_exit_handler.exchange(true)) std::atexit(OnExit);
  }
}

bool ExitWaitTimedOut(Instant start) {
  constexpr std::chrono::seconds kLongestWait(5);
  return process_is_exiting && Clock::now() - start > kLongestWait;
}

}  // namespace berth::internal
