#ifndef BERTH_SERVICE_ADMISSION_H_
#define BERTH_SERVICE_ADMISSION_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "actors/supervisor_handle.h"
#include "berth/options.h"
#include "core/callback_runner.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/ready.h"

namespace berth::internal {

// The checks that every request passes. Thread-safe.
class Admission {
 public:
  // The references must outlive it.
  Admission(const Environment& environment, CallbackRunner& callbacks,
            Deadlines& deadlines, size_t max_queued)
      : environment_(environment),
        callbacks_(callbacks),
        deadlines_(deadlines),
        max_queued_(max_queued) {}

  CallbackRunner* callbacks() const { return &callbacks_; }
  const Environment& environment() const { return environment_; }
  Deadlines& deadlines() const { return deadlines_; }

  // When a wait that starts now ends.
  Instant In(absl::Duration wait) const {
    return Later(environment_.Now(), wait);
  }

  absl::Status CheckOpen() const {
    if (fork_.forked()) return ForkedError();
    return closed_.load() ? ShutDownError() : absl::OkStatus();
  }

  // For a request that may have a callback.
  absl::Status Check() const {
    return closed() ? CheckOpen() : callbacks_.CheckRoom(max_queued_);
  }

  // The future of a request that is answered at the door. It is out of line to
  // keep the path of the others short.
  template <typename T>
  [[gnu::noinline]] StatePtr<T> Answer(Result<T> result) const {
    return Ready<T>(std::move(result), &callbacks_);
  }
  // The future of a request that was sent, or else a ready one with the
  // refusal.
  template <typename T>
  StatePtr<T> OrRefusal(absl::StatusOr<StatePtr<T>> sent) const {
    return sent.ok() ? *std::move(sent) : Answer<T>(std::move(sent).status());
  }

  // Has an allocation's wait end on time, even if a device's actor is blocked.
  // If the memory comes later, it is dropped.
  template <typename T>
  void KeepDeadline(FutureState<T>& reply,
                    std::optional<Instant> deadline) const {
    if (deadline.value_or(kNever) == kNever) return;
    deadlines_.Add(RefPtr<FutureCore>(&reply), *deadline + kSlack, [&reply] {
      reply.Reply(WaitEnded());
      return true;
    });
  }
  static absl::Status WaitEnded() {
    return absl::DeadlineExceededError(
        "the wait ended while the driver held up a device");
  }
  // An actor that can answer does so first, and gives the better reason.
  static constexpr std::chrono::milliseconds kSlack{20};

  bool closed() const { return closed_.load() || fork_.forked(); }
  // True for the first caller.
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
