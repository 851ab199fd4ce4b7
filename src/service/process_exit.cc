#include "service/process_exit.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/log.h"
#include "service/runtime.h"

namespace berth::internal {
namespace {

std::atomic<bool> process_is_exiting = false;

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

// Waits at exit for one service's requests and callbacks.
class ExitWait {
 public:
  explicit ExitWait(Runtime& runtime) : runtime_(&runtime) {}

  // Whether requests remain, and have made progress within the stall timeout.
  bool RequestsAreProgressing(Instant now) {
    if (!runtime_->HasRequests() || runtime_->has_given_up()) return false;
    if (Runtime::Progress seen = runtime_->ReadProgress(); seen != progress_) {
      progress_ = std::move(seen);
      give_up_ = Later(now, runtime_->stall_timeout());
    }
    return now < give_up_;
  }

  void Finish() {
    // The application has already chosen not to wait for what is left.
    if (runtime_->has_given_up()) return;
    if (runtime_->HasRequests()) {
      Log(LogLevel::kWarning,
          absl::StrCat("at exit, cancelling requests that have not moved for ",
                       absl::FormatDuration(runtime_->stall_timeout())));
      runtime_->Shutdown(absl::Now()).IgnoreError();
    }
    // Callbacks may be saving the application's data, so this has no timeout.
    while (runtime_->HasCallbacksToRun()) Pause();
    if (runtime_->has_given_up()) return;
    // This has a timeout, since freeing memory can wait for running kernels.
    runtime_->Shutdown(absl::Now() + runtime_->stall_timeout()).IgnoreError();
  }

 private:
  Runtime* runtime_;
  Runtime::Progress progress_;
  Instant give_up_ = kNever;
};

void ShutDownForExit(std::span<const std::shared_ptr<Runtime>> runtimes) {
  std::vector<ExitWait> waits;
  for (const std::shared_ptr<Runtime>& runtime : runtimes) {
    runtime->BeginShutdown(absl::InfiniteFuture());
    waits.emplace_back(*runtime);
  }
  // Wait for all at once, so that several stuck services cost one timeout.
  const auto is_progressing = [](ExitWait& wait) {
    return wait.RequestsAreProgressing(Clock::now());
  };
  while (std::count_if(waits.begin(), waits.end(), is_progressing) != 0)
    Pause();
  for (ExitWait& wait : waits) wait.Finish();
}

class ExitList {
 public:
  // Never destroyed, since it is used during exit.
  static ExitList& Get() {
    static auto* const list = new ExitList();
    return *list;
  }

  void Add(const std::shared_ptr<Runtime>& runtime,
           const RegisteredBackend& backend) {
    const std::lock_guard lock(mutex_);
    std::erase_if(runtimes_, std::mem_fn(&std::weak_ptr<Runtime>::expired));
    runtimes_.insert(runtime);
    // Exit handlers run in reverse order, so this one runs before any that the
    // driver has registered so far.
    if (backends_.insert(&backend).second) std::atexit(OnExit);
  }

 private:
  ExitList() {
    // Hold the lock across fork, so that a child never finds it taken.
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  static void OnExit() {
    process_is_exiting = true;
    ShutDownForExit(Get().TakeAll());
  }

  std::vector<std::shared_ptr<Runtime>> TakeAll() {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<Runtime>> live;
    for (const std::weak_ptr<Runtime>& weak : runtimes_) {
      std::shared_ptr<Runtime> runtime = weak.lock();
      if (runtime != nullptr && !runtime->forked())
        live.push_back(std::move(runtime));
    }
    runtimes_.clear();
    return live;
  }

  std::mutex mutex_;
  std::set<std::weak_ptr<Runtime>, std::owner_less<>> runtimes_;
  std::set<const RegisteredBackend*> backends_;
};

}  // namespace

void ShutDownAtExit(const std::shared_ptr<Runtime>& runtime,
                    const RegisteredBackend& backend) {
  ExitList::Get().Add(runtime, backend);
}

bool ExitWaitTimedOut(Instant start) {
  constexpr std::chrono::seconds kLongestWait(5);
  return process_is_exiting && Clock::now() - start > kLongestWait;
}

}  // namespace berth::internal
