// Requests other than copies. Each request is also its future's shared state,
// so a message is one pointer and a reply needs no message back.

#ifndef BERTH_MESSAGES_REQUESTS_H_
#define BERTH_MESSAGES_REQUESTS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "berth/internal/future_state.h"
#include "berth/internal/view.h"
#include "core/admission_limiter.h"
#include "memory/pool.h"
#include "placement/claim.h"

namespace berth::internal {

template <typename T>
class Request : public FutureState<T> {
 public:
  Request(CallbackRunner* callbacks, AdmissionLimiter::Permit permit)
      : FutureState<T>(callbacks), permit_(std::move(permit)) {}

  // Frees the request's queue slot before replying, so the caller can reuse it.
  void Answer(Result<T> result) {
    permit_ = {};
    if (!redirect) return this->Reply(std::move(result));
    std::exchange(redirect, nullptr)(std::move(result));
  }

  uint64_t ticket() const { return permit_.ticket(); }

  // Set if this request is one step of a larger request. Answer then calls
  // `redirect` with the result, on an actor, instead of completing the future.
  absl::AnyInvocable<void(Result<T>)> redirect;

 private:
  AdmissionLimiter::Permit permit_;
};

// An allocation request, which one actor owns at a time: placement or a pool.
class AllocateRequest : public Request<View>, public PlacementClaim {
 public:
  // State for allocating several buffers together. The placement actor sends
  // the pools one member request per buffer. The parent's own result is empty.
  struct Group {
    // The caller's future, which `redirect` keeps alive.
    FutureState<std::vector<View>>* reply = nullptr;
    std::vector<uint64_t> sizes;
    std::vector<View> buffers;
    // This attempt's member requests. Each is null once its pool has answered.
    std::vector<RefPtr<AllocateRequest>> members;
    std::vector<int> devices;
    size_t members_out = 0;
    // An error that fails the group, with no retry on other devices.
    absl::Status failure;
    struct Refusal {
      size_t member;
      absl::Status why;
      uint64_t room_version;
    };
    std::vector<Refusal> refusals;
  };

  using Request::Request;

  // Fails the future while a pool still has the request. Answer must follow.
  void AnswerEarly(const absl::Status& why) {
    if (parent) return parent->group->reply->Reply(why);
    Reply(why);
  }

  bool was_notified() const { return notified_at != Instant::min(); }

  AllocationSpec spec;
  bool zeroed = false;
  // Whether it is for a cluster node's client, which runs no kernels. The reply
  // may then come while the buffer is being zeroed, as Berth orders copies
  // after that. The node counts the tenant's refusals, as only it knows of
  // retries.
  bool for_node = false;
  std::string label;
  Instant sent;
  // Whether Options::on_pressure may be called for this request, and the time
  // of the last such call.
  bool may_notify = true;
  Instant notified_at = Instant::min();
  // Counts the bytes against the tenant's quota while a pool has the request.
  Charge charge;
  // The pool that the request was last sent to, where a cancellation must go.
  std::atomic<int> offered_to = -1;

  std::unique_ptr<Group> group;
  // For a member of a group: the group's request, and the member's index.
  RefPtr<AllocateRequest> parent;
  size_t member = 0;
};

// A Choose or Explain request: placement evaluates it, but allocates nothing.
template <typename T>
class PlacementQuery : public Request<T>, public PlacementClaim {
 public:
  using Request<T>::Request;
};

// For a request that is unfinished when a shutdown runs out of time.
inline absl::Status AbandonedError() {
  return absl::CancelledError(
      "the service shut down before the request had finished");
}

inline absl::Status AllocationCancelled() {
  return absl::CancelledError("the allocation was cancelled");
}

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_REQUESTS_H_
