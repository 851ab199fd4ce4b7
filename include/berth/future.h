#ifndef BERTH_FUTURE_H_
#define BERTH_FUTURE_H_

#include <concepts>
#include <coroutine>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "berth/internal/access.h"
#include "berth/internal/future_state.h"

namespace berth {

// Decides where a Future's callback runs, for example by posting the task to an
// event loop. An executor is called on one of Berth's threads, or on the
// caller's if the reply has already arrived. It may be called on several
// threads at once, and should return quickly. If it drops the task or throws,
// the callback never runs.
using Executor = std::function<void(std::function<void()>)>;

// Cancels one request, from any thread and at any time. It keeps no buffer
// alive, and may outlive the future and the service.
class Canceller {
 public:
  Canceller() = default;
  explicit Canceller(internal::RefPtr<internal::FutureCore> core)
      : core_(std::move(core)) {}

  // Best effort: the reply says whether the request took effect.
  void Cancel() const {
    if (core_) core_->Cancel();
  }

 private:
  internal::RefPtr<internal::FutureCore> core_;
};

// The eventual reply to a request. Get(), Then(), co_await and Detach() each
// consume the future; a consumed future's result is FailedPrecondition.
//
// Destroying a future does not cancel the request. Only one thread may use a
// future at a time; to cancel from another thread, take a canceller().
template <typename T>
class [[nodiscard]] Future {
 public:
  // absl::StatusOr<T>, or absl::Status for void.
  using Result = internal::Result<T>;

  Future() = default;
  explicit Future(internal::StatePtr<T> state) : state_(std::move(state)) {}
  Future(Future&&) noexcept = default;
  Future& operator=(Future&& other) noexcept {
    Future replaced(std::move(other));
    std::swap(state_, replaced.state_);
    return *this;
  }
  ~Future() { Detach(); }

  // Whether Get() would return at once.
  bool ready() const { return !state_ || state_->ready(); }

  // Blocks for at most `timeout`, and returns ready().
  bool WaitFor(absl::Duration timeout) const {
    return ready() || state_->WaitFor(timeout);
  }

  // Blocks until the reply arrives, and moves the result out.
  Result Get() {
    WaitFor(absl::InfiniteDuration());
    const internal::StatePtr<T> state = std::move(state_);
    if (!state) {
      return absl::FailedPreconditionError(
          "this future is empty: its result was already taken");
    }
    return Typed(state->Take());
  }

  // Calls `callback(Result)` once, through `executor`. With no executor, the
  // callback runs inside this call if the reply has arrived, and otherwise on
  // the service's callback thread, where a slow callback delays later callbacks
  // but never a device or a Get(). An exception from the callback is logged or,
  // with an executor, propagates out of the executor's task.
  template <std::invocable<Result> Callback>
  void Then(Callback callback, Executor executor = nullptr) {
    const internal::StatePtr<T> state = state_;
    auto next = std::make_unique<internal::Continuation>();
    next->executor = std::move(executor);
    next->callback = [self = std::move(*this),
                      call = std::move(callback)]() mutable {
      std::invoke(std::move(call), self.Get());
    };
    if (state) next = state->Attach(std::move(next));
    if (next) internal::Continuation::Run(std::move(next));
  }

  // Lets the request continue and discards its result, as the destructor does.
  // A failure, unless your own Cancel() caused it, is only logged and counted.
  // Later requests run regardless, so do not detach a request whose success
  // they depend on.
  void Detach() {
    if (const internal::StatePtr<T> state = std::move(state_)) state->Abandon();
  }

  // Asks to cancel the request. Best effort: the reply says whether the request
  // took effect. Does nothing once the future is consumed.
  void Cancel() const { canceller().Cancel(); }
  Canceller canceller() const { return Canceller(state_); }

  // `co_await future` gives the Result. A coroutine that has to suspend resumes
  // on the service's callback thread, and must not be destroyed meanwhile.
  bool await_ready() const { return ready(); }
  bool await_suspend(std::coroutine_handle<> coroutine) {
    // The coroutine may finish, and destroy *this, before Attach returns.
    const internal::StatePtr<T> state = state_;
    auto next = std::make_unique<internal::Continuation>();
    next->callback = [coroutine] { coroutine.resume(); };
    return state->Attach(std::move(next)) == nullptr;
  }
  Result await_resume() { return Get(); }

 private:
  friend struct internal::Access;

  using Wire = typename internal::WireOf<T>::Type;

  static Result Typed(internal::Result<Wire> reply) {
    if constexpr (std::is_same_v<Wire, T>) {
      return reply;
    } else if (!reply.ok()) {
      return std::move(reply).status();
    } else if constexpr (internal::HasWire<T>) {
      return T(*std::move(reply));
    } else {
      return T(reply->begin(), reply->end());
    }
  }

  internal::StatePtr<T> state_;
};

}  // namespace berth

#endif  // BERTH_FUTURE_H_
