#include "transfer/transfer.h"

#include <algorithm>

#include "core/spin.h"

namespace berth::internal {

void Transfer::Link(size_t leader, size_t follower) {
  legs[leader].signals = true;
  ++legs[follower].awaits;
  signals.push_back(
      {static_cast<uint32_t>(leader), static_cast<uint32_t>(follower)});
}

void Transfer::SealMany() {
  uint32_t counted = 0;
  for (const Leg& leg : legs) {
    Share* share = shares.begin();
    while (share != shares.end() && share->device != leg.device) ++share;
    if (share == shares.end()) {
      shares.emplace_back(leg);
    } else {
      ++share->open_legs;
      share->bytes += leg.footprint.bytes;
    }
    if (leg.work != Work::kClose) ++counted;
  }
  legs_left_.store(counted, std::memory_order_relaxed);
  std::sort(signals.begin(), signals.end(),
            [](Signal a, Signal b) { return a.leader < b.leader; });
}

void Transfer::Fail(const absl::Status& why) {
  Outcome expected = Outcome::kOk;
  if (!outcome_.compare_exchange_strong(expected, Outcome::kBeingWritten))
    return;
  failure_ = why;
  outcome_.store(Outcome::kFailed);
}

void Transfer::LegDone(const Leg& leg) {
  OnLegDone(leg);
  if (legs_left_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  for (Share& share : shares) share.pass.Release();
  if (!failed()) return Answer(absl::OkStatus());
  for (Spinner spinner; outcome_.load() != Outcome::kFailed;) spinner.Pause();
  Answer(failure_);
}

bool Transfer::BeginHostAccess() {
  if ((host_access_.fetch_add(1) & kHostClosed) == 0) return true;
  EndHostAccess();
  return false;
}

bool Transfer::ReplyEarly(const absl::Status& why) {
  // From here on parts are skipped, so not even the last leg may report
  // success.
  Fail(why);
  if ((host_access_.fetch_or(kHostClosed) & ~kHostClosed) != 0) return false;
  AnswerEarly(why);
  return true;
}

}  // namespace berth::internal
