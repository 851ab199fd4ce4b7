#include "actors/spill/hold_queue.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/size.h"

namespace berth::internal {
namespace {

using Holder = PageHold::Holder;

// Each Advance tries this many of a device's waiting requests. The rest wait
// their turn, so that the cost of a change does not grow with the queue.
constexpr size_t kMostTriedPerDevice = 64;
constexpr std::chrono::milliseconds kPressureInterval(100);

uint64_t SizeOfPages(std::span<const BufferRange> pages) {
  uint64_t bytes = 0;
  for (const BufferRange& one : pages) bytes += one.range.bytes();
  return bytes;
}

}  // namespace

void HoldQueue::Add(Entry entry) {
  const Rank rank = entry->request->rank();
  for (const PendingHold::Part& part : entry->parts)
    devices_[part.device].waiting.insert(rank);
  deadlines_.emplace(entry->request->deadline, rank);
  unchecked_.push_back(rank);
  entries_.emplace(rank, std::move(entry));
}

void HoldQueue::AddAgain(Entry entry, const absl::Status& why, Instant now) {
  if (!absl::IsResourceExhausted(why)) return entry->Answer(context_, why, now);
  // A failed mapping reads the driver's free memory again, so a second try may
  // spill the right amount at once.
  if (!entry->setback.ok()) entry->retry_at = now + kTick;
  entry->setback = why;
  entry->reads_drops = true;
  Add(std::move(entry));
}

void HoldQueue::EndWaits() {
  waits_ended_ = true;
  for (const auto& [rank, entry] : entries_) unchecked_.push_back(rank);
}

std::vector<HoldQueue::Entry> HoldQueue::Advance(Instant now) {
  std::vector<Rank> ranks = std::exchange(unchecked_, {});
  for (auto due = deadlines_.begin();
       due != deadlines_.end() && due->first <= now; ++due) {
    ranks.push_back(due->second);
  }
  for (const Device& device : devices_) {
    std::ranges::copy_n(
        device.waiting.begin(),
        std::min<ptrdiff_t>(std::ssize(device.waiting), kMostTriedPerDevice),
        std::back_inserter(ranks));
  }
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());

  // A request that is taken and added again at every tick needs reclaims too.
  StartReclaims(now);
  std::vector<Entry> taken;
  for (const Rank& rank : ranks) {
    const auto found = entries_.find(rank);
    if (found == entries_.end()) continue;
    Entry entry = found->second;
    if (Try(entry, now)) taken.push_back(std::move(entry));
  }
  StartReclaims(now);
  return taken;
}

Instant HoldQueue::NextDeadline(Instant now) const {
  const auto next = deadlines_.lower_bound({now + Clock::duration(1), {}});
  return next == deadlines_.end() ? kNever : next->first;
}

absl::Status HoldQueue::NoRoom(const PendingHold& entry,
                               HoldArbiter::Verdict verdict, int device) const {
  const DeviceHandle& handle = *context_.devices[device];
  std::string why;
  if (verdict == HoldArbiter::Verdict::kNoRoom) {
    why = absl::StrFormat(
        "spilling every page would leave only %d free, since buffers of other "
        "kinds, reservations or other processes have the rest",
        handle.pool.SpillableBudget());
  } else if (verdict == HoldArbiter::Verdict::kHostFull) {
    const SpillHandle::Lock lock(*context_.handle);
    why = absl::StrFormat(
        "the host has no room for the pages to spill: spilled pages take %d "
        "bytes of host memory, and max_spilled_bytes is %d",
        lock.table.host_needed_bytes(), lock.table.max_host_bytes());
  } else if (verdict == HoldArbiter::Verdict::kBehindWaiter) {
    why = "an earlier request is waiting for the memory";
  }
  // The error of an allocation or a copy may go to another tenant.
  const bool with_names = entry.hold().holder() != PageHold::Holder::kInternal;
  if (const std::string holds =
          context_.handle->DescribeHolds(device, with_names);
      !holds.empty()) {
    absl::StrAppend(&why, why.empty() ? "" : ", and ", holds);
  }
  // The pool says the rest about an allocation.
  if (entry.hold().room_bytes() != 0) return absl::ResourceExhaustedError(why);
  const uint64_t bytes = SizeOfPages(
      std::ranges::find(entry.parts, device, &PendingHold::Part::device)
          ->pages);
  const DeviceLoad load = handle.ReadLoad().load;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "no room to make %d bytes (%s) resident. %s: %d of %d bytes are free, "
      "and %s",
      bytes, FormatSize(bytes), handle.info.name, load.free_bytes,
      load.total_bytes, why));
}

bool HoldQueue::Try(const Entry& entry, Instant now) {
  const HoldRequest& request = *entry->request;
  if (absl::Status why = entry->WhyGiveUp(context_, now); !why.ok()) {
    Remove(*entry);
    entry->Answer(context_, why, now);
    return false;
  }
  // Ask this before reading the budgets, so that they include what was freed.
  const bool awaits_room = AwaitsMoreRoom(*entry);
  const bool backs_off = now < entry->retry_at;
  HoldArbiter::Decision decision;
  bool behind_spill = false;
  bool takes = false;
  {
    const SpillHandle::Lock lock(*context_.handle);
    for (const PendingHold::Part& part : entry->parts)
      context_.ReadBudget(part.device, lock);
    const PageHold::Demands demands = entry->hold().ReadDemands(lock);
    decision =
        lock.arbiter.Decide(demands, entry->hold().holder(), request.rank());
    if (backs_off) decision.verdict = HoldArbiter::Verdict::kNoRoom;
    behind_spill = IsBehindSpill(*entry, now, lock);
    takes = decision.verdict == HoldArbiter::Verdict::kFits && !behind_spill &&
            !(decision.must_spill && awaits_room);
    // Only a request that other holds stand in the way of can be starved.
    const bool may_starve =
        decision.verdict == HoldArbiter::Verdict::kHeld
            ? MayWait(*entry, decision, now)
            : decision.verdict <= HoldArbiter::Verdict::kFitsSoon;
    if (takes) {
      entry->hold().Take(lock, decision.overtakes);
    } else if (may_starve && !behind_spill) {
      lock.arbiter.Protect(demands, request.rank(), decision);
    } else {
      for (const PendingHold::Part& part : entry->parts)
        lock.arbiter.Unprotect(part.device, request.rank());
    }
  }
  if (takes) {
    Remove(*entry);
    return true;
  }
  if (behind_spill || decision.verdict <= HoldArbiter::Verdict::kFitsSoon)
    return false;
  if (const PageHold& hold = entry->hold();
      hold.holder() == Holder::kLaunch && decision.waits_for_residencies) {
    SpillHandle& spill = *context_.handle;
    spill.ExpireWaitsBehind(request.number, hold.pages(), /*written=*/false,
                            now);
    spill.ExpireWaitsBehind(request.number, hold.written(), /*written=*/true,
                            now);
  }

  const bool waits = MayWait(*entry, decision, now);
  const bool timed_out = request.deadline != kAtOnce && now >= request.deadline;
  if (decision.verdict != HoldArbiter::Verdict::kBehindWaiter && !timed_out &&
      (awaits_room || SeekRoom(*entry, decision, waits, now))) {
    return false;
  }
  if (!waits) {
    Refuse(entry,
           backs_off ? entry->setback
                     : NoRoom(*entry, decision.verdict, decision.device),
           now);
  }
  return false;
}

// A request waits for an earlier Spill of its buffers, or the Spill might never
// find them unused. But it goes first if it cannot wait, or is a launch, and
// the Spill waits for the application, which may be waiting for this request.
bool HoldQueue::IsBehindSpill(const PendingHold& entry, Instant now,
                              const SpillHandle::Lock& /*lock*/) const {
  const Holder holder = entry.hold().holder();
  const bool waits = now < entry.request->deadline;
  return std::ranges::any_of(entry.hold().pages(), [&](const BufferRange& one) {
    const SpillableBuffer& buffer = *one.buffer;
    if (holder == Holder::kLaunch) return buffer.active_spills != 0;
    return holder == Holder::kResidency &&
           HasEarlierCall(buffer.pending_spills, entry.request->number,
                          one.range) &&
           (waits || buffer.blocked_spills == 0);
  });
}

bool HoldQueue::MayWait(const PendingHold& entry,
                        const HoldArbiter::Decision& decision,
                        Instant now) const {
  if (now >= entry.request->deadline) return false;
  if (entry.hold().holder() != Holder::kLaunch) return !waits_ended_;
  // A launch has no `wait` option, so it waits only for other holds.
  return decision.verdict <= HoldArbiter::Verdict::kHeld &&
         !(waits_ended_ && decision.waits_for_residencies);
}

bool HoldQueue::AwaitsMoreRoom(PendingHold& entry) const {
  // An allocation has waited already, and a copy could wait for its own buffer.
  if (entry.hold().holder() == Holder::kInternal) return false;
  if (entry.notifying != nullptr && *entry.notifying) return true;
  for (const PendingHold::Part& part : entry.parts) {
    if (devices_[part.device].reclaims_ended < part.reclaim) return true;
  }
  const bool reads_drops = std::exchange(entry.reads_drops, false);
  bool any = false;
  for (PendingHold::Part& part : entry.parts) {
    const SynchronizedPool& pool = context_.devices[part.device]->pool;
    if (reads_drops) part.last_drop = pool.last_drop();
    any |= pool.HasDropsUpTo(part.last_drop);
  }
  return any;
}

bool HoldQueue::SeekRoom(PendingHold& entry,
                         const HoldArbiter::Decision& decision, bool waits,
                         Instant now) {
  if (entry.hold().holder() == Holder::kInternal) return false;
  if (!std::exchange(entry.reclaimed, true)) {
    for (PendingHold::Part& part : entry.parts) {
      Device& device = devices_[part.device];
      part.reclaim = device.reclaims_wanted = device.reclaims_started + 1;
    }
    entry.reads_drops = true;
    return true;
  }
  const bool is_first = entry.notified_at == Instant::min();
  if (!entry.request->may_notify ||
      !(is_first || (waits && pressure_.idle() &&
                     now >= entry.notified_at + kPressureInterval))) {
    return false;
  }
  entry.notified_at = now;
  entry.reads_drops = true;
  const absl::Status why =
      now < entry.retry_at ? entry.setback
                           : NoRoom(entry, decision.verdict, decision.device);
  const std::span<const BufferRange> pages = entry.hold().pages();
  Pressure pressure{SizeOfPages(pages), DeviceSet::None(),
                    pages.front().buffer->tenant, std::string(why.message())};
  for (const PendingHold::Part& part : entry.parts)
    pressure.devices.Add(part.device);
  if (waits) {
    pressure_.NotifyUnlessBehind(std::move(pressure));
    return true;
  }
  entry.notifying = std::make_shared<std::atomic<bool>>(true);
  pressure_.Notify(std::move(pressure),
                   [notifying = entry.notifying, spill = context_.handle] {
                     *notifying = false;
                     spill->actor.Send(message::Wake{});
                   });
  return true;
}

void HoldQueue::StartReclaims(Instant now) {
  const bool ticks = now >= next_tick_;
  if (ticks) next_tick_ = now + kTick;
  for (size_t index = 0; index < devices_.size(); ++index) {
    Device& device = devices_[index];
    DeviceHandle& handle = *context_.devices[index];
    if (device.waiting.empty() ||
        device.reclaims_ended != device.reclaims_started) {
      continue;
    }
    if (device.reclaims_wanted <= device.reclaims_started &&
        !(ticks &&
          (handle.pool.shared() || !handle.reclaimables.WithSpare().empty()))) {
      continue;
    }
    ++device.reclaims_started;
    SpillHandle& spill = *context_.handle;
    handle.inbox.Send(message::RunPageJob{std::make_shared<PageJob>(PageJob{
        .kind = PageJob::Kind::kReclaim,
        .done = [&device, &spill,
                 permit = spill.moves.Enter()](const absl::Status& /*status*/) {
          ++device.reclaims_ended;
          spill.actor.Send(message::Wake{});
        }})});
  }
}

void HoldQueue::Refuse(const Entry& entry, const absl::Status& why,
                       Instant now) {
  const Instant deadline = entry->request->deadline;
  absl::Status status = why;
  if (deadline != kAtOnce && now >= deadline) {
    status = absl::DeadlineExceededError(
        absl::StrCat("the wait ended with ", why.message()));
  } else if (deadline != kAtOnce && waits_ended_) {
    status = absl::CancelledError(
        "the service shut down while the request waited for memory");
  }
  Remove(*entry);
  entry->Answer(context_, status, now);
}

void HoldQueue::Remove(const PendingHold& entry) {
  const Rank rank = entry.request->rank();
  for (const PendingHold::Part& part : entry.parts) {
    devices_[part.device].waiting.erase(rank);
    SpillHandle::Lock(*context_.handle).arbiter.Unprotect(part.device, rank);
  }
  deadlines_.erase({entry.request->deadline, rank});
  entries_.erase(rank);
  // The requests behind this one may be able to go now.
  if (!empty()) context_.handle->NoteChange();
}

}  // namespace berth::internal
