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
#include "core/errors.h"
#include "core/refusals.h"
#include "core/worker_pool.h"

namespace berth::internal {

// Runs continuations, which are user code, away from the actors and in the
// order of the replies. Hand-overs to executors have a thread of their own, so
// that a slow callback does not hold up an event loop.
class CallbackRunner {
 public:
  explicit CallbackRunner(Environment& environment)
      : callbacks_(environment.MakeWorkers("berth-callback", 1)),
        hand_overs_(environment.MakeWorkers("berth-executor", 1)) {}

  // As TaskRunner's.
  bool Prepare() { return callbacks_->Prepare() && hand_overs_->Prepare(); }

  void Post(std::unique_ptr<Continuation> continuation) {
    Workers& thread = continuation->executor ? *hand_overs_ : *callbacks_;
    thread.Post([next = std::move(continuation)]() mutable {
      Continuation::Run(std::move(next));
    });
  }

  // Runs what was posted, and joins.
  void Stop() {
    hand_overs_->Stop();
    callbacks_->Stop();
  }

  bool OwnsThisThread() const {
    return callbacks_->OwnsThisThread() || hand_overs_->OwnsThisThread();
  }
  size_t backlog() const {
    return callbacks_->backlog() + hand_overs_->backlog();
  }

  // Unavailable while too many are due, for a door with that limit on requests.
  absl::Status CheckRoom(size_t max_queued) const {
    constexpr size_t kLeastLimit = 65536;
    const size_t limit = std::max(kLeastLimit, max_queued);
    return backlog() < limit ? absl::OkStatus() : QueueFull(limit);
  }

  // Every reply to the application knows its runner, so they are counted here.
  const RefPtr<Refusals> refusals = MakeRef<Refusals>();

 private:
  [[gnu::cold, gnu::noinline]] static absl::Status QueueFull(size_t limit) {
    return Unavailable(
        Reason::kQueueFull,
        absl::StrCat("the queue of callbacks is at its limit of ", limit));
  }

  const std::unique_ptr<Workers> callbacks_;
  const std::unique_ptr<Workers> hand_overs_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_CALLBACK_RUNNER_H_
