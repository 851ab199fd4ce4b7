#ifndef BERTH_ACTORS_DRAINS_H_
#define BERTH_ACTORS_DRAINS_H_

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "actors/device_handle.h"
#include "core/clock.h"
#include "messages/pool_messages.h"

namespace berth::internal {

// The Drain requests that wait for one pool to empty. Not thread-safe.
class Drains {
 public:
  explicit Drains(DeviceHandle& device) : device_(device) {}

  void Add(message::Drain drain) {
    device_.health.BeginDrain(drain.resumes);
    waiting_.push_back(std::move(drain));
    next_ask_ = Instant::min();
  }

  // For shutdown: makes Advance cancel the drains that are still waiting.
  void EndWaits() { waits_ended_ = true; }

  // Answers the drains that have ended. Returns when to call Advance again.
  Instant Advance(Instant now) {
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

  // Whether to ask holders such as arenas to return unused memory now. A drain
  // asks repeatedly, since an arena does not announce that it has unused slabs.
  bool IsTimeToReclaim(Instant now) {
    if (waiting_.empty() || now < next_ask_) return false;
    next_ask_ = now + kAskInterval;
    return !device_.reclaimables.WithSpare().empty();
  }

 private:
  static constexpr std::chrono::milliseconds kAskInterval{50};

  std::optional<absl::Status> Outcome(const message::Drain& drain,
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

  DeviceHandle& device_;
  std::vector<message::Drain> waiting_;
  Instant next_ask_;
  bool waits_ended_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DRAINS_H_
