#include "transfer/transfer.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "core/spin.h"

namespace berth::internal {

void Transfer::Link(size_t predecessor, size_t successor) {
  ops[predecessor].signals = true;
  ++ops[successor].pending_signals;
  signals.push_back(
      {static_cast<uint32_t>(predecessor), static_cast<uint32_t>(successor)});
}

void Transfer::SealMany() {
  uint32_t counted = 0;
  for (const CopyOp& op : ops) {
    DevicePart* part = parts.begin();
    while (part != parts.end() && part->device != op.device) ++part;
    if (part == parts.end()) {
      parts.emplace_back(op);
    } else {
      ++part->open_ops;
      part->bytes += op.footprint.bytes;
    }
    if (op.kind != OpKind::kHoldBackLater) ++counted;
  }
  ops_left_.store(counted, std::memory_order_relaxed);
  SortSignals();
}

// The waiting ops go first. An engine orders conflicting ops by position, so a
// waiting op placed last could depend on the very op that waits for it.
void Transfer::AddWaits(std::span<const HostWait> waits) {
  if (waits.empty()) return;
  const auto count = static_cast<uint32_t>(waits.size());
  decltype(ops) all;
  all.reserve(count + ops.size());
  for (const auto& [op, side, device] : waits) {
    Footprint host;
    (side == Side::kRead ? host.read : host.written) =
        ops[op].footprint.On(side);
    all.emplace_back(OpKind::kWaitForEarlier, device, ops[op].pieces, host);
    DevicePart* const part =
        std::ranges::find(parts, device, &DevicePart::device);
    if (part != parts.end()) {
      ++part->open_ops;
    } else {
      parts.emplace_back(all.back()).only_waits = true;
    }
  }
  std::ranges::move(ops, std::back_inserter(all));
  ops = std::move(all);
  for (Signal& signal : signals)
    signal = {signal.predecessor + count, signal.successor + count};
  for (size_t i = 0; i < count; ++i) Link(i, waits[i].op + count);
  ops_left_.fetch_add(count, std::memory_order_relaxed);
  SortSignals();
}

void Transfer::SortSignals() {
  std::sort(signals.begin(), signals.end(),
            [](Signal a, Signal b) { return a.predecessor < b.predecessor; });
}

void Transfer::Fail(const absl::Status& why) {
  Outcome expected = Outcome::kOk;
  if (!outcome_.compare_exchange_strong(expected, Outcome::kBeingWritten))
    return;
  failure_ = why;
  outcome_.store(Outcome::kFailed);
}

void Transfer::OpDone(const CopyOp& op) {
  OnOpDone(op);
  if (ops_left_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  // Leave the HostAccessIndex before freeing queue slots, because the index
  // assumes that every request it holds still occupies a slot.
  if (registrations != nullptr) [[unlikely]]
    registrations.reset();
  for (DevicePart& part : parts) part.permit.Release();
  if (failed()) [[unlikely]] {
    for (Spinner spinner; outcome_.load() != Outcome::kFailed;) spinner.Pause();
    Answer(failure_);
  } else {
    Answer(absl::OkStatus());
  }
  // Destroying a fence calls the driver, which can block. Do it now, since the
  // last reference to the transfer may be the supervisor's or a caller's.
  if (after != nullptr) [[unlikely]]
    after.reset();
}

bool Transfer::ReplyEarly(const absl::Status& why) {
  // Fail first, since Close makes memcpys be skipped: the copy cannot succeed.
  Fail(why);
  if (!host_access_.Close()) return false;
  staging_stopped_ = true;
  if (!uses_callers_memory) AnswerEarly(why);
  return true;
}

void Transfer::AnswerEarly(const absl::Status& why) {
  Reply(StillRunning(why));
}

absl::Status StillRunning(const absl::Status& why) {
  const absl::Status status(
      why.code(),
      absl::StrCat(why.message(),
                   ", and may still be running: Device::Synchronize, or else "
                   "Shutdown, waits for its end"));
  return WithReason(status, Reason::kStillRunning);
}

}  // namespace berth::internal
