#include "transfer/transfer.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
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
  SortSignals();
}

void Transfer::AddSharesFor(std::span<const HostWait> waits) {
  for (const HostWait& wait : waits) {
    if (std::ranges::find(shares, wait.device, &Share::device) != shares.end())
      continue;
    Share& share = shares.emplace_back(Leg(Work::kOpen, wait.device));
    share.only_waits = true;
    share.open_legs = 0;
  }
}

void Transfer::RemoveSharesThatOnlyWait() {
  while (shares.back().only_waits) shares.pop_back();
}

// The new legs go first. An engine orders a transfer's legs as it does any, so
// one that came last could wait for a leg that waits for it.
void Transfer::AddWaits(std::span<const HostWait> waits) {
  if (waits.empty()) return;
  const auto count = static_cast<uint32_t>(waits.size());
  decltype(legs) all;
  all.reserve(count + legs.size());
  for (const auto& [leg, side, device] : waits) {
    Footprint host;
    (side == Side::kRead ? host.read : host.written) =
        legs[leg].footprint.On(side);
    all.emplace_back(Work::kOpen, device, legs[leg].pieces, host);
    ++ShareOf(device).open_legs;
  }
  std::ranges::move(legs, std::back_inserter(all));
  legs = std::move(all);
  for (Signal& signal : signals)
    signal = {signal.leader + count, signal.follower + count};
  for (size_t i = 0; i < count; ++i) Link(i, waits[i].leg + count);
  legs_left_.fetch_add(count, std::memory_order_relaxed);
  SortSignals();
}

void Transfer::SortSignals() {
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
  // First, since the index counts on its requests having places in the queues.
  if (host_accesses != nullptr) [[unlikely]]
    host_accesses.reset();
  for (Share& share : shares) share.pass.Release();
  if (failed()) [[unlikely]] {
    for (Spinner spinner; outcome_.load() != Outcome::kFailed;) spinner.Pause();
    Answer(failure_);
  } else {
    Answer(absl::OkStatus());
  }
  // Destroying a fence calls the driver, which can block. Left to the last
  // reference, it could block the supervisor or a caller.
  if (after != nullptr) [[unlikely]]
    after.reset();
}

bool Transfer::ReplyEarly(const absl::Status& why) {
  // From here on parts are skipped, so not even the last leg may report
  // success.
  Fail(why);
  if (!host_access_.Close()) return false;
  if (!uses_callers_memory) AnswerEarly(why);
  return true;
}

void Transfer::AnswerEarly(const absl::Status& why) {
  const absl::Status status(
      why.code(),
      absl::StrCat(why.message(),
                   ", and may still be running: Device::Synchronize, or else "
                   "Shutdown, waits for its end"));
  Reply(WithReason(status, Reason::kStillRunning));
}

}  // namespace berth::internal
