// Requests other than copies. Each is the state of its own future, so a message
// is one pointer and a reply needs no message back.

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

  // The request's place in its queue is free before the caller hears of it.
  void Answer(Result<T> result) {
    permit_ = {};
    if (!redirect) return this->Reply(std::move(result));
    std::exchange(redirect, nullptr)(std::move(result));
  }

  uint64_t ticket() const { return permit_.ticket(); }

  // Set for a step of a larger request. It gets the answer, on an actor.
  absl::AnyInvocable<void(Result<T>)> redirect;

 private:
  AdmissionLimiter::Permit permit_;
};

// It travels between placement and the pools, and belongs to whichever has it.
class AllocateRequest : public Request<View>, public PlacementClaim {
 public:
  // A group stays with placement, which sends out a request for each member. It
  // is answered with an empty view, and the buffers are here.
  struct Group {
    // The caller's future, which `redirect` keeps alive.
    FutureState<std::vector<View>>* reply = nullptr;
    std::vector<uint64_t> sizes;
    std::vector<View> buffers;
    // The attempt that is under way. A member is null once it has come back.
    std::vector<RefPtr<AllocateRequest>> members;
    std::vector<int> devices;
    size_t members_out = 0;
    // What ends the group whatever other devices might say.
    absl::Status failure;
    struct Refusal {
      size_t member;
      absl::Status why;
      uint64_t room_version;
    };
    std::vector<Refusal> refusals;
  };

  using Request::Request;

  // For the pool that has it and cannot let go of it yet. Answer still follows.
  void AnswerEarly(const absl::Status& why) {
    if (parent) return parent->group->reply->Reply(why);
    Reply(why);
  }

  bool was_notified() const { return notified_at != Instant::min(); }

  AllocationSpec spec;
  bool zeroed = false;
  std::string label;
  Instant sent;
  // Whether the application may be asked to make room for it, and when it last
  // was.
  bool may_notify = true;
  Instant notified_at = Instant::min();
  // While it is with a pool.
  Charge charge;
  // The pool that it was last offered to, where a cancel must look for it.
  std::atomic<int> offered_to = -1;

  std::unique_ptr<Group> group;
  // For a member.
  RefPtr<AllocateRequest> parent;
  size_t member = 0;
};

// A question for placement about a claim.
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
