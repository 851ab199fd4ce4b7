#ifndef BERTH_SERVICE_ENTRANCE_H_
#define BERTH_SERVICE_ENTRANCE_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "berth/options.h"
#include "core/callback_runner.h"
#include "core/errors.h"
#include "core/ready.h"

namespace berth::internal {

// The checks that every request passes. Thread-safe.
class Entrance {
 public:
  Entrance(CallbackRunner& callbacks, size_t max_queued)
      : callbacks_(callbacks),
        max_callbacks_(std::max(Options().max_queued_requests, max_queued)) {}

  CallbackRunner* callbacks() const { return &callbacks_; }

  absl::Status Check() const {
    if (closed()) return ShutDownError();
    if (callbacks_.backlog() < max_callbacks_) return absl::OkStatus();
    return Unavailable(
        Reason::kQueueFull,
        absl::StrFormat("the queue of callbacks is at its limit of %d",
                        max_callbacks_));
  }

  bool closed() const { return closed_.load(); }
  // True for the first caller.
  bool Close() { return !closed_.exchange(true); }

 private:
  CallbackRunner& callbacks_;
  const size_t max_callbacks_;
  std::atomic<bool> closed_ = false;
};

// The future of a request that was sent, or else a ready one with the refusal.
template <typename T>
StatePtr<T> OrRefusal(absl::StatusOr<StatePtr<T>> sent) {
  return sent.ok() ? *std::move(sent) : Ready<T>(std::move(sent).status());
}

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ENTRANCE_H_
