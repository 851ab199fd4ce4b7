#ifndef BERTH_CHECKPOINT_CHECKPOINT_REQUEST_H_
#define BERTH_CHECKPOINT_CHECKPOINT_REQUEST_H_

#include <functional>
#include <mutex>
#include <utility>

#include "absl/status/statusor.h"
#include "berth/future.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "service/runtime.h"

namespace berth::internal {

// Takes a place among the service's unfinished loads and saves. The service
// does not stop until the permit is released.
inline absl::StatusOr<AdmissionLimiter::Permit> AdmitCheckpointRequest(
    const Runtime& runtime) {
  BERTH_RETURN_IF_ERROR(runtime.admission().Check());
  AdmissionLimiter& limiter = runtime.checkpoint_requests();
  AdmissionLimiter::Permit permit = limiter.Enter();
  if (!permit) return AdmissionError(limiter, "loads and saves");
  return permit;
}

// The state of a load's or a save's future. Such a request is a sequence of
// steps, each of which ends by waiting for an allocation or a copy. Steps run
// one at a time, so they need no lock, and no thread is held between them.
template <typename T>
class CheckpointRequest : public FutureState<T> {
 protected:
  CheckpointRequest(const Runtime& runtime, AdmissionLimiter::Permit permit)
      : FutureState<T>(runtime.admission().callbacks()),
        runtime_(runtime),
        permit_(std::move(permit)) {}

  // Valid until Finish.
  const Runtime& runtime() const { return runtime_; }

  // Calls `step(result)` on a worker once `future` is ready. Meanwhile,
  // cancelling this request cancels that future's. This must be the last thing
  // that a step does, as the next step may start at once.
  template <typename U, typename Step>
  void ContinueAfter(Future<U> future, Step step) {
    {
      const std::lock_guard lock(mutex_);
      awaited_ = future.canceller();
    }
    if (this->cancelled()) future.Cancel();
    future.Then(
        [self = RefPtr<FutureCore>(this), step](Result<U>&& result) {
          step(std::move(result));
        },
        [&workers = runtime_.checkpoint_workers()](std::function<void()> task) {
          workers.Post(std::move(task));
        });
  }

  // Call from the last step.
  void Finish(Result<T> result) {
    permit_.Release();
    this->Reply(std::move(result));
  }

 private:
  void OnCancel() final {
    const std::lock_guard lock(mutex_);
    awaited_.Cancel();
  }

  const Runtime& runtime_;
  AdmissionLimiter::Permit permit_;
  std::mutex mutex_;
  Canceller awaited_;
};

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_CHECKPOINT_REQUEST_H_
