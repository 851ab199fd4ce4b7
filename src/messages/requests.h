// Requests other than copies. Each is the state of its own future, so a message
// is one pointer and a reply needs no message back.

#ifndef BERTH_MESSAGES_REQUESTS_H_
#define BERTH_MESSAGES_REQUESTS_H_

#include <atomic>
#include <utility>

#include "berth/internal/future_state.h"
#include "berth/internal/view.h"
#include "core/gate.h"
#include "memory/pool.h"
#include "placement/claim.h"

namespace berth::internal {

template <typename T>
class Request : public FutureState<T> {
 public:
  Request(CallbackRunner* callbacks, Gate::Pass pass)
      : FutureState<T>(callbacks), pass_(std::move(pass)) {}

  // The request's place in its queue is free before the caller hears of it.
  void Answer(Result<T> result) {
    pass_ = {};
    this->Reply(std::move(result));
  }

  uint64_t ticket() const { return pass_.ticket(); }

 private:
  Gate::Pass pass_;
};

// It travels between placement and the pools, and belongs to whichever has it.
class AllocateRequest : public Request<View>, public Claim {
 public:
  using Request::Request;

  Demand demand;
  bool zeroed = false;
  // The pool that it was last offered to, where a cancel must look for it.
  std::atomic<int> offered_to = -1;
};

inline absl::Status AllocationCancelled() {
  return absl::CancelledError("the allocation was cancelled");
}

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_REQUESTS_H_
