#include "berth/internal/future_state.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "core/callback_runner.h"
#include "core/clock.h"
#include "core/futex.h"
#include "core/log.h"
#include "core/spin.h"
#include "core/user_code.h"

namespace berth::internal {
namespace {

// How long a waiter spins before it sleeps. A small copy is answered in about
// 12 us, and waking a sleeping thread takes longer than that.
constexpr std::chrono::microseconds kSpinTime(40);

}  // namespace

void Continuation::Run(std::unique_ptr<Continuation> continuation) {
  if (!continuation->executor) {
    CallUserCode("a callback", continuation->callback);
    return;
  }
  const auto executor = std::move(continuation->executor);
  const std::shared_ptr<Continuation> shared = std::move(continuation);
  CallUserCode("an executor",
               [&] { executor([shared] { shared->callback(); }); });
}

bool FutureCore::WaitFor(absl::Duration timeout) {
  Instant now = Clock::now();
  const Instant deadline = Later(now, timeout);
  const Instant stop_spinning = std::min(deadline, now + kSpinTime);
  Spinner spinner;
  for (; !ready() && now < deadline; now = Clock::now()) {
    if (now < stop_spinning) {
      spinner.Pause();
      continue;
    }
    const uint32_t flags = flags_.fetch_or(kSleeping) | kSleeping;
    if ((flags & kReady) == 0) SleepWhile(&flags_, flags, deadline - now);
  }
  return ready();
}

std::unique_ptr<Continuation> FutureCore::Attach(
    std::unique_ptr<Continuation> continuation) {
  if (fork_.forked()) return continuation;
  continuation_ = std::move(continuation);
  if ((flags_.fetch_or(kAttached) & kReady) == 0) return nullptr;
  return std::move(continuation_);
}

void FutureCore::Abandon() {
  if ((flags_.fetch_or(kAbandoned) & kReady) != 0)
    DropUnread(/*on_consumers_thread=*/true);
}

void FutureCore::DropUnread(bool on_consumers_thread) {
  absl::Status status = DropResult();
  if (status.ok() || fork_.forked()) return;
  // A cancellation that the consumer asked for is not worth a warning.
  if (cancelled() && absl::IsCancelled(status)) return;
  if (refusals_ && !static_cast<ErrorCounters&>(*refusals_).AddUnread()) return;
  auto log = std::make_unique<Continuation>();
  log->callback = [why = std::move(status)] {
    Log(LogLevel::kWarning,
        absl::StrCat(
            "a request failed, and its future was detached or dropped: ",
            absl::StatusCodeToString(why.code()), ": ", why.message()));
  };
  // The log's sink is the application's code, which no actor may run.
  if (on_consumers_thread || callbacks_ == nullptr) return log->callback();
  callbacks_->Post(std::move(log));
}

void FutureCore::Cancel() {
  if (fork_.forked()) return;
  uint32_t flags = flags_.load();
  do {
    if ((flags & (kClaimed | kCancelled)) != 0) return;
  } while (
      !flags_.compare_exchange_weak(flags, flags | kCancelled | kCancelling));
  OnCancel();
  flags_.fetch_and(~uint32_t{kCancelling});
}

void FutureCore::Publish() {
  // Wait for a concurrent OnCancel, which only sends a message. OnCancel uses
  // the service, which may be destroyed as soon as this reply is published.
  for (Spinner spinner; (flags_.load() & kCancelling) != 0;) spinner.Pause();

  const uint32_t flags = flags_.fetch_or(kReady);
  if ((flags & kSleeping) != 0) WakeSleepers(&flags_);
  if ((flags & kAttached) != 0) callbacks_->Post(std::move(continuation_));
  if ((flags & kAbandoned) != 0) DropUnread(/*on_consumers_thread=*/false);
}

void FutureCore::CountRefusal(const absl::Status& why) {
  if (callbacks_ == nullptr) return;
  callbacks_->refusals->Add(why);
  refusals_ = callbacks_->refusals;
}

}  // namespace berth::internal
