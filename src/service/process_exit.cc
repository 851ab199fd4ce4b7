#include "service/process_exit.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "service/runtime.h"

namespace berth::internal {
namespace {

std::atomic<bool> process_is_exiting = false;

struct ExitMarker {
  ~ExitMarker() { process_is_exiting = true; }
};

// A static that is constructed after Start is destroyed before the exit handler
// runs. Only the exiting thread's thread_local objects are destroyed earlier,
// and the main thread's are destroyed at no other time.
[[gnu::constructor]] void WatchMainThreadExit() {
  if (gettid() != getpid()) return;
  thread_local const ExitMarker kMarker;
}

class ExitList {
 public:
  // Never destroyed, since it is used during exit.
  static ExitList& Get() {
    static auto* const list = new ExitList();
    return *list;
  }

  void Add(const std::shared_ptr<Runtime>& runtime, const Registered& backend) {
    const std::lock_guard lock(mutex_);
    std::erase_if(runtimes_, std::mem_fn(&std::weak_ptr<Runtime>::expired));
    runtimes_.insert(runtime);
    // Handlers run from the last to the first, so this one comes before any
    // that the driver has registered so far.
    if (backends_.insert(&backend).second) std::atexit(OnExit);
  }

 private:
  ExitList() {
    // So that a forked child never finds the lock taken.
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  static void OnExit() {
    process_is_exiting = true;
    ShutDownForExit(Get().TakeAll()).IgnoreError();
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
  std::set<const Registered*> backends_;
};

// The wait for one service's requests and callbacks.
class ExitWait {
 public:
  explicit ExitWait(Runtime& runtime)
      : runtime_(&runtime),
        patience_(std::min(runtime.stall_timeout(),
                           absl::FromChrono(kLongestExitWait))) {}

  // Whether there is still unfinished work that is worth waiting for.
  bool Continues(Instant now) {
    if (runtime_->IsDrained() || runtime_->has_given_up()) return false;
    if (Runtime::Progress seen = runtime_->ReadProgress(); seen != progress_) {
      progress_ = std::move(seen);
      give_up_ = Later(now, patience_);
    }
    return now < give_up_;
  }

  // Giving memory back takes time too, and can wait for running kernels.
  absl::Time ShutdownDeadline() const {
    const bool clean = runtime_->IsDrained() && !runtime_->has_given_up();
    return absl::Now() + (clean ? patience_ : absl::ZeroDuration());
  }

  Runtime& runtime() const { return *runtime_; }

 private:
  Runtime* runtime_;
  absl::Duration patience_;
  Runtime::Progress progress_;
  Instant give_up_ = kNever;
};

}  // namespace

void ShutDownAtExit(const std::shared_ptr<Runtime>& runtime,
                    const Registered& backend) {
  ExitList::Get().Add(runtime, backend);
}

bool ProcessIsExiting() { return process_is_exiting; }

absl::Status ShutDownForExit(
    std::span<const std::shared_ptr<Runtime>> runtimes) {
  std::vector<ExitWait> waits;
  for (const std::shared_ptr<Runtime>& runtime : runtimes) {
    runtime->BeginShutdown(absl::InfiniteFuture());
    waits.emplace_back(*runtime);
  }
  // Side by side, so that several that are stuck cost the time of one.
  const auto continues = [](ExitWait& wait) {
    return wait.Continues(Clock::now());
  };
  while (std::count_if(waits.begin(), waits.end(), continues) != 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));

  absl::Status status;
  for (const ExitWait& wait : waits)
    status.Update(wait.runtime().Shutdown(wait.ShutdownDeadline()));
  return status;
}

}  // namespace berth::internal
