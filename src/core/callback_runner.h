#ifndef BERTH_CORE_CALLBACK_RUNNER_H_
#define BERTH_CORE_CALLBACK_RUNNER_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "berth/internal/future_state.h"
#include "core/environment.h"
#include "core/error_counters.h"
#include "core/errors.h"
#include "core/worker_pool.h"

namespace berth::internal {

// Runs futures' callbacks, which are user code, off the actors' threads and in
// reply order. A second thread hands callbacks that have an executor to that
// executor, so a slow callback does not delay the application's event loop.
class CallbackRunner {
 public:
  explicit CallbackRunner(Environment& environment)
      : callbacks_(environment.MakeWorkers("berth-callback", 1)),
        executors_(environment.MakeWorkers("berth-executor", 1)) {}

  // Starts both threads now. False if either cannot be started.
  bool Prepare() { return callbacks_->Prepare() && executors_->Prepare(); }

  void Post(std::unique_ptr<Continuation> continuation) {
    Workers& thread = continuation->executor ? *executors_ : *callbacks_;
    thread.Post([next = std::move(continuation)]() mutable {
      Continuation::Run(std::move(next));
    });
  }

  void Stop() {
    executors_->Stop();
    callbacks_->Stop();
  }

  bool OwnsThisThread() const {
    return callbacks_->OwnsThisThread() || executors_->OwnsThisThread();
  }
  size_t backlog() const {
    return callbacks_->backlog() + executors_->backlog();
  }

  // Unavailable if the callback backlog is at its limit, which is at least
  // `max_queued`, the limit on queued requests.
  absl::Status CheckRoom(size_t max_queued) const {
    constexpr size_t kLeastLimit = 65536;
    const size_t limit = std::max(kLeastLimit, max_queued);
    return backlog() < limit ? absl::OkStatus() : QueueFull(limit);
  }

  // The service's error counts, kept here as each future points to this object.
  const RefPtr<ErrorCounters> refusals = MakeRef<ErrorCounters>();

 private:
  [[gnu::cold, gnu::noinline]] static absl::Status QueueFull(size_t limit) {
    return Unavailable(
        Reason::kQueueFull,
        absl::StrCat("the queue of callbacks is at its limit of ", limit));
  }

  const std::unique_ptr<Workers> callbacks_;
  const std::unique_ptr<Workers> executors_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_CALLBACK_RUNNER_H_
