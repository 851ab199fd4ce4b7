#include "actors/drains.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"

namespace berth::internal {
namespace {

constexpr std::chrono::milliseconds kAskInterval(50);

}  // namespace

void Drains::Add(message::Drain drain) {
  device_.health.BeginDrain(drain.resumes);
  waiting_.push_back(std::move(drain));
  next_ask_ = Instant::min();
}

Instant Drains::Advance(Instant now) {
  Instant next = kNever;
  std::erase_if(waiting_, [&](const message::Drain& drain) {
    const std::optional<absl::Status> outcome = Outcome(drain, now);
    if (outcome) {
      drain.request->Answer(*outcome);
    } else {
      next = std::min({next, drain.deadline, now + kAskInterval});
    }
    return outcome.has_value();
  });
  return next;
}

bool Drains::IsTimeToReclaim(Instant now) {
  if (waiting_.empty() || now < next_ask_) return false;
  next_ask_ = now + kAskInterval;
  return !device_.reclaimables.WithSpare().empty();
}

std::optional<absl::Status> Drains::Outcome(const message::Drain& drain,
                                            Instant now) const {
  SynchronizedPool& pool = device_.pool;
  if (pool.empty()) return absl::OkStatus();
  if (device_.health.resumes() != drain.resumes) {
    return absl::CancelledError(
        absl::StrCat(device_.info.name, " was resumed"));
  }
  if (waits_ended_ || drain.request->cancelled()) {
    return absl::CancelledError(absl::StrCat(
        waits_ended_ ? "the service shut down" : "the wait was cancelled",
        " while ", device_.info.name, " still had ", pool.DescribeHolders()));
  }
  if (drain.deadline > now) return std::nullopt;
  return absl::DeadlineExceededError(
      absl::StrCat(device_.info.name, " still has ", pool.DescribeHolders()));
}

}  // namespace berth::internal
