// Not part of the public interface: what a Future and its request share.

#ifndef BERTH_INTERNAL_FUTURE_STATE_H_
#define BERTH_INTERNAL_FUTURE_STATE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/internal/fork_detector.h"
#include "berth/internal/ref_ptr.h"

namespace berth::internal {

class CallbackRunner;

template <typename T>
using Result =
    std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>>;

// The callback to run when a future becomes ready.
struct Continuation {
  absl::AnyInvocable<void()> callback;
  // If empty, `callback` runs on Berth's callback thread.
  std::function<void(std::function<void()>)> executor;

  // Runs the callback on this thread, or passes it to its executor if any.
  static void Run(std::unique_ptr<Continuation> continuation);
};

// An executor that runs its task inline. Short internal callbacks use it to
// avoid queuing behind the application's slow ones.
inline void RunDirectly(const std::function<void()>& task) { task(); }

// The part of a future's shared state that does not depend on the result type.
// One consumer waits for the reply; any thread may cancel or reply.
class FutureCore : public RefCounted {
 public:
  // Whether the reply has arrived. Also true in a forked child, where no reply
  // can come and Take fails.
  bool ready() const { return replied() || fork_.forked(); }
  // Blocks until the reply arrives or `timeout` passes, and returns ready().
  bool WaitFor(absl::Duration timeout);
  // Stores `continuation` to run when the reply arrives, and returns null. If
  // the reply has already arrived, returns `continuation` for the caller to
  // run.
  std::unique_ptr<Continuation> Attach(
      std::unique_ptr<Continuation> continuation);
  // Declares that the consumer will never read the result, which is destroyed
  // now or when it arrives. An error result is logged and counted, since nobody
  // else sees it.
  void Abandon();

  void Cancel();
  bool cancelled() const { return (flags_.load() & kCancelled) != 0; }

 protected:
  // `callbacks`, which runs the continuation, must live until the reply. It may
  // be null if no continuation can be attached before the reply.
  explicit FutureCore(CallbackRunner* callbacks) : callbacks_(callbacks) {}

  bool replied() const {
    return (flags_.load(std::memory_order_acquire) & kReady) != 0;
  }

  // Claims the right to reply. Returns true only to the first caller, which
  // must store a result and then Publish().
  bool Claim() { return (flags_.fetch_or(kClaimed) & kClaimed) == 0; }
  void Publish();
  void CountRefusal(const absl::Status& why);

 private:
  enum Flag : uint32_t {
    kClaimed = 1,
    kReady = 2,
    kSleeping = 4,
    kAttached = 8,
    kAbandoned = 16,
    kCancelled = 32,
    kCancelling = 64,
  };

  // Cancel calls this at most once, and only before the reply, so an override
  // can rely on the service still being alive.
  virtual void OnCancel() {}
  // Destroys the stored result, and returns its status.
  virtual absl::Status DropResult() = 0;
  void DropUnread(bool on_consumers_thread);

  std::atomic<uint32_t> flags_ = 0;
  const ForkDetector fork_;
  CallbackRunner* callbacks_;
  std::unique_ptr<Continuation> continuation_;
  // The service's error counters. A future that failed holds a reference to
  // them, because it may outlive the service and must still count an unread
  // error.
  RefPtr<RefCounted> refusals_;
};

template <typename T>
class FutureState : public FutureCore {
 public:
  explicit FutureState(CallbackRunner* callbacks) : FutureCore(callbacks) {}

  // Stores the result and wakes the consumer. Calls after the first do nothing.
  void Reply(Result<T> result) {
    if (!Claim()) return;
    if constexpr (std::is_void_v<T>) {
      if (!result.ok()) CountRefusal(result);
    } else if (!result.ok()) {
      CountRefusal(result.status());
    }
    result_.emplace(std::move(result));
    Publish();
  }

  // Moves the result out. The consumer calls this once, when ready().
  Result<T> Take() {
    if (!replied()) return ForkedError();
    return *std::move(result_);
  }
  // Returns the result without consuming it. The reply must have arrived.
  const Result<T>& Peek() const { return *result_; }

 private:
  absl::Status DropResult() final {
    absl::Status status;
    if constexpr (std::is_void_v<T>) {
      status = *result_;
    } else {
      status = result_->status();
    }
    result_.reset();
    return status;
  }

  std::optional<Result<T>> result_;
};

template <typename T>
concept HasWire = requires {
  typename T::Wire;
};

// The type that a future of T stores. Buffer handles are stored as untyped
// Views, and Future::Get restores their type.
template <typename T>
struct WireOf {
  using Type = T;
};
template <HasWire T>
struct WireOf<T> {
  using Type = typename T::Wire;
};

template <HasWire T>
struct WireOf<std::vector<T>> {
  using Type = std::vector<typename T::Wire>;
};

template <typename T>
using StatePtr = RefPtr<FutureState<typename WireOf<T>::Type>>;

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_FUTURE_STATE_H_
