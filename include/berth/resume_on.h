#ifndef BERTH_RESUME_ON_H_
#define BERTH_RESUME_ON_H_

#include <coroutine>
#include <optional>
#include <utility>

#include "berth/future.h"

namespace berth {

// Awaits a Future, or the result of WhenAll, and resumes the coroutine through
// `executor`:
//
//   absl::Status status = co_await ResumeOn(service.Copy(to, from), executor);
//
// The executor is used even if the reply has already arrived, so the code after
// the co_await always runs on it. An empty executor gives a plain co_await.
//
// ResumeOn takes ownership of the future, and may be awaited once. The
// coroutine must not be destroyed while it waits, and stays suspended if the
// executor drops its task.
template <typename Pending>
class [[nodiscard]] ResumeOn {
 public:
  using Result = typename Pending::Result;

  ResumeOn(Pending pending, Executor executor)
      : pending_(std::move(pending)), executor_(std::move(executor)) {}

  bool await_ready() const { return !executor_ && pending_.ready(); }
  void await_suspend(std::coroutine_handle<> coroutine) {
    // The coroutine may finish, and destroy *this, before Then returns.
    Pending pending = std::move(pending_);
    pending.Then(
        [this, coroutine](Result result) {
          result_.emplace(std::move(result));
          coroutine.resume();
        },
        std::move(executor_));
  }
  Result await_resume() {
    return result_ ? *std::move(result_) : pending_.Get();
  }

 private:
  Pending pending_;
  Executor executor_;
  std::optional<Result> result_;
};

}  // namespace berth

#endif  // BERTH_RESUME_ON_H_
