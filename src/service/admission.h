#ifndef BERTH_SERVICE_ADMISSION_H_
#define BERTH_SERVICE_ADMISSION_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "actors/deadlines.h"
#include "core/callback_runner.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/ready.h"

namespace berth::internal {

// The checks that every request passes on the caller's thread. Thread-safe.
class Admission {
 public:
  Admission(const Environment& environment, CallbackRunner& callbacks,
            Deadlines& deadlines, size_t max_queued)
      : environment_(environment),
        callbacks_(callbacks),
        deadlines_(deadlines),
        max_queued_(max_queued) {}

  CallbackRunner* callbacks() const { return &callbacks_; }
  const Environment& environment() const { return environment_; }
  Deadlines& deadlines() const { return deadlines_; }

  Instant DeadlineAfter(absl::Duration wait) const {
    return Later(environment_.Now(), wait);
  }

  absl::Status CheckOpen() const {
    if (fork_.forked()) return ForkedError();
    return closed_.load() ? ShutDownError() : absl::OkStatus();
  }

  // Like CheckOpen, but also fails if too many callbacks are queued.
  absl::Status Check() const {
    return closed() ? CheckOpen() : callbacks_.CheckRoom(max_queued_);
  }

  // A ready future, for a request that is answered on the caller's thread. Not
  // inlined, to keep the fast path short.
  template <typename T>
  [[gnu::noinline]] StatePtr<T> Answer(Result<T> result) const {
    return Ready<T>(std::move(result), &callbacks_);
  }
  // The future in `sent`, or a ready future that holds its error.
  template <typename T>
  StatePtr<T> FutureOrError(absl::StatusOr<StatePtr<T>> sent) const {
    return sent.ok() ? *std::move(sent) : Answer<T>(std::move(sent).status());
  }

  // Makes the supervisor (a watchdog) fail `reply` if no actor has answered by
  // `deadline`, as when blocked in the driver. Memory granted later is freed.
  template <typename T>
  void EnforceDeadline(FutureState<T>& reply,
                       std::optional<Instant> deadline) const {
    if (deadline.value_or(kNever) == kNever) return;
    deadlines_.Add(RefPtr<FutureCore>(&reply), *deadline + kDeadlineSlack,
                   [&reply] {
                     reply.Reply(WaitEndedError());
                     return true;
                   });
  }
  static absl::Status WaitEndedError() {
    return absl::DeadlineExceededError(
        "the wait ended before the device answered: it is blocked in the "
        "driver, or the host is overloaded");
  }
  // The supervisor waits this long past a deadline, so that an actor that is
  // not blocked answers first, with a more exact error.
  static constexpr std::chrono::milliseconds kDeadlineSlack{20};

  bool closed() const { return closed_.load() || fork_.forked(); }
  // Refuses all later requests. Returns true for the first caller only.
  bool Close() { return !closed_.exchange(true); }

 private:
  const ForkDetector fork_;
  const Environment& environment_;
  CallbackRunner& callbacks_;
  Deadlines& deadlines_;
  const size_t max_queued_;
  std::atomic<bool> closed_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ADMISSION_H_
