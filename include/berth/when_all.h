#ifndef BERTH_WHEN_ALL_H_
#define BERTH_WHEN_ALL_H_

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "berth/future.h"
#include "berth/internal/members.h"
#include "berth/resume_on.h"

namespace berth {

// Several futures combined by WhenAll. It owns the futures, and behaves as a
// Future does: one thread uses it at a time, Get(), Then() and co_await each
// consume it, and destroying it cancels nothing.
//
// A JoinedFuture is ready when every request has been answered. A failure does
// not end the wait early, so no request still uses borrowed memory afterwards.
template <typename Members>
class [[nodiscard]] JoinedFuture {
 public:
  using Result = typename Members::Result;

  explicit JoinedFuture(Members members) : members_(std::move(members)) {}
  // Leaves `other` consumed.
  JoinedFuture(JoinedFuture&& other) noexcept
      : members_(std::exchange(other.members_, Members::Consumed())) {}
  JoinedFuture& operator=(JoinedFuture other) noexcept {
    std::swap(members_, other.members_);
    return *this;
  }

  bool ready() const { return WaitFor(absl::ZeroDuration()); }

  // Blocks for at most `timeout` in all, and returns ready().
  bool WaitFor(absl::Duration timeout) const {
    const auto start = std::chrono::steady_clock::now();
    bool all = true;
    members_.ForEach([&](const auto& future) {
      if (!all || future.ready()) return;
      const auto spent = std::chrono::steady_clock::now() - start;
      all = future.WaitFor(timeout - absl::FromChrono(spent));
    });
    return all;
  }

  Result Get() {
    Members members = std::exchange(members_, Members::Consumed());
    members.Collect([](auto& future, auto& reply) { reply = future.Get(); });
    return members.Take();
  }

  template <std::invocable<Result> Callback>
  void Then(Callback callback, Executor executor = nullptr) {
    const Executor directly = executor ? internal::RunDirectly : Executor();

    const auto join = std::make_shared<Join<Callback>>(
        std::exchange(members_, Members::Consumed()), std::move(callback),
        std::move(executor));
    join->members.Collect([&]<typename Reply>(auto& future, Reply& place) {
      ++join->missing;
      future.Then(
          [join, &place](Reply reply) {
            place = std::move(reply);
            Arrive(join);
          },
          directly);
    });
    Arrive(join);
  }

  // Cancels each request, as far as that is still possible. To cancel after
  // Then or co_await, take each future's canceller() first.
  void Cancel() const {
    members_.ForEach([](const auto& future) { future.Cancel(); });
  }

  auto operator co_await() { return ResumeOn(std::move(*this), nullptr); }

 private:
  template <typename Callback>
  struct Join {
    Join(Members all, Callback then, Executor through)
        : members(std::move(all)),
          callback(std::move(then)),
          executor(std::move(through)) {}

    Members members;
    Callback callback;
    Executor executor;
    // Outstanding replies, plus one until Then() has attached every callback.
    std::atomic<size_t> missing = 1;
  };

  template <typename Callback>
  static void Arrive(const std::shared_ptr<Join<Callback>>& join) {
    if (--join->missing != 0) return;
    auto next = std::make_unique<internal::Continuation>();
    next->executor = std::move(join->executor);
    next->callback = [join] {
      std::invoke(std::move(join->callback), join->members.Take());
    };
    internal::Continuation::Run(std::move(next));
  }

  Members members_;
};

// Public names for the return types of the two WhenAll overloads.
template <typename T>
using JoinedList = JoinedFuture<internal::MemberList<T>>;
template <typename... T>
using JoinedTuple = JoinedFuture<internal::MemberTuple<T...>>;

// Combines futures of one type. The result is an absl::Status for void, and
// otherwise an absl::StatusOr of the values in order. If requests fail, the
// result is the first failure in `futures`, and the other values are dropped.
template <typename T>
JoinedList<T> WhenAll(std::vector<Future<T>> futures) {
  return JoinedFuture(internal::MemberList<T>(std::move(futures)));
}

// Combines futures of any types, into a std::tuple of each one's own result:
//
//   auto [data, load] = WhenAll(gpu.Allocate<int>(n), gpu.Stats()).Get();
template <typename... T>
JoinedTuple<T...> WhenAll(Future<T>... futures) {
  return JoinedFuture(internal::MemberTuple<T...>(std::move(futures)...));
}

}  // namespace berth

#endif  // BERTH_WHEN_ALL_H_
