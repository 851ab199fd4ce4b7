#include "actors/spill/spill_actor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "actors/spill/spillable_copy.h"
#include "core/errors.h"
#include "core/size.h"

namespace berth::internal {
namespace {

PendingHold::Part& PartOn(PendingHold& entry, int device) {
  return *std::ranges::find(entry.parts, device, &PendingHold::Part::device);
}

// The device's memory that no page has, and that no allocation is about to
// take.
uint64_t FreeRoom(const SpillHandle::Lock& lock, int device) {
  const auto [budget, room_bytes] = lock.arbiter.device(device);
  return SaturatingSub(budget, lock.table.totals(device).mapped + room_bytes);
}

}  // namespace

SpillActor::SpillActor(const SpillContext& context, PressureNotifier& pressure)
    : context_(context), queue_(context, pressure) {
  for (const std::shared_ptr<DeviceHandle>& device : context.devices)
    devices_.push_back({SpillQueue(context, mover_, device->info.index)});
}

void SpillActor::Handle(const message::MoveEnded& message, Instant now) {
  using Kind = SpillTable::Move::Kind;
  PageMove& move = *message.move;
  const AdmissionLimiter::Permit permit = std::move(move.permit);
  // Ending the move can free the buffer.
  const int device = move.buffer->device;
  auto waiting = copies_.extract(move.buffer);
  mover_.End(move);

  // Aborted means that an allocation took the room, so more must be spilled.
  const absl::Status& why = move.status;
  if (!why.ok() && !absl::IsAborted(why)) {
    if (move.for_spill != nullptr) {
      devices_[device].spills.Fail(*move.for_spill, why);
    } else if (move.for_copy != nullptr) {
      if (move.kind == Kind::kToHost) move.for_copy->Fail(why);
    } else if (move.kind == Kind::kIn || move.kind == Kind::kOut) {
      ReleaseHolds(device, now, [&](const PendingHold& entry) {
        const auto needs_it = [&](const BufferRange& one) {
          return one.buffer == move.buffer && one.range.Overlaps(move.pages);
        };
        return move.kind == Kind::kOut ||
                       std::ranges::any_of(entry.hold().pages(), needs_it)
                   ? why
                   : absl::OkStatus();
      });
    }
  }
  move.for_copy = nullptr;
  // These copies go before any new move of their pages, so they cannot starve.
  if (waiting.empty()) return;
  for (WaitingCopy& copy : waiting.mapped()) Resume(std::move(copy), now);
}

void SpillActor::Handle(message::TakeHold message, Instant now) {
  queue_.Add(std::make_shared<PendingHold>(std::move(message.request), now));
}

void SpillActor::Handle(const message::WithdrawHold& message, Instant /*now*/) {
  queue_.Recheck(*message.request);
  any_cancelled_ = true;
}

void SpillActor::Handle(message::SpillPages message, Instant /*now*/) {
  SpillQueue& spills = devices_[message.request->device].spills;
  spills.Add(std::move(message.request));
}

void SpillActor::Handle(const message::WithdrawSpill& message,
                        Instant /*now*/) {
  devices_[message.request->device].spills.Withdraw(*message.request);
}

void SpillActor::Handle(message::AwaitPage message, Instant now) {
  Resume({std::move(message.copy), now}, now);
}

void SpillActor::Handle(message::EndWaits /*message*/, Instant /*now*/) {
  queue_.EndWaits();
  for (Device& device : devices_) device.spills.EndWaits();
}

Instant SpillActor::Advance(Instant now) {
  context_.handle->WakeOnChange(true);
  const int devices = static_cast<int>(devices_.size());
  mover_.RunWaiting();
  if (std::exchange(any_cancelled_, false) || now >= next_check_) {
    next_check_ = now + HoldQueue::kTick / 2;
    for (int device = 0; device < devices; ++device) {
      ReleaseHolds(device, now, [&](const PendingHold& entry) {
        return entry.WhyGiveUp(context_, now);
      });
    }
  }
  for (Device& device : devices_) device.spills.Advance(now);
  for (const Entry& entry : queue_.Advance(now)) Serve(entry, now);

  bool has_requests = false;
  for (int device = 0; device < devices; ++device) {
    const Device& own = devices_[device];
    if (!own.holds.empty()) MoveIn(device, now);
    if (!own.holds.empty()) MoveOut(device, now);
    if (own.holds.empty()) PinHostCopies(device);
    has_requests |= !own.holds.empty() || !own.spills.empty();
  }
  {
    const SpillHandle::Lock lock(*context_.handle);
    for (int device = 0; device < devices; ++device) {
      if (devices_[device].holds.empty())
        lock.arbiter.device(device).budget = HoldArbiter::kUnlimited;
    }
  }
  if (has_requests || !queue_.empty())
    return std::min(now + HoldQueue::kTick, queue_.NextDeadline(now));
  if (!mover_.has_waiting()) context_.handle->WakeOnChange(false);
  return kNever;
}

void SpillActor::Serve(const Entry& entry, Instant now) {
  entry->parts_left = 0;
  for (PendingHold::Part& part : entry->parts) {
    part.missing = part.pages;
    if (IsComplete(*entry, part)) continue;
    ++entry->parts_left;
    devices_[part.device].holds.push_back(entry);
  }
  if (entry->parts_left == 0) entry->Answer(context_, absl::OkStatus(), now);
}

bool SpillActor::IsComplete(const PendingHold& entry,
                            PendingHold::Part& part) const {
  const SpillHandle::Lock lock(*context_.handle);
  if (entry.hold().room_bytes() != 0) {
    return lock.table.totals(part.device).mapped + entry.hold().room_bytes() <=
           lock.arbiter.device(part.device).budget;
  }
  for (; !part.missing.empty(); part.missing = part.missing.subspan(1)) {
    const auto [buffer, pages] = part.missing.front();
    bool resident = true;
    SpillTable::Visit(*buffer, pages,
                      [&](Extent /*run*/, const SpillTable::PageState& state) {
                        resident = state.place == SpillTable::Place::kResident;
                        return resident;
                      });
    if (!resident) return false;
  }
  return true;
}

void SpillActor::MoveIn(int device, Instant now) {
  context_.ReadBudget(device, SpillHandle::Lock(*context_.handle));
  std::list<Entry>& holds = devices_[device].holds;
  bool may_move = true;
  for (auto next = holds.begin(); next != holds.end();) {
    const Entry entry = *next;
    PendingHold::Part& part = PartOn(*entry, device);
    if (IsComplete(*entry, part)) {
      next = holds.erase(next);
      if (--entry->parts_left == 0)
        entry->Answer(context_, absl::OkStatus(), now);
      continue;
    }
    may_move = may_move && MoveIn(part);
    // The later holds wait their turn. But if nothing is moving, one of them
    // may be complete, and in the way.
    if (!may_move && !mover_.idle(device)) return;
    ++next;
  }
}

bool SpillActor::MoveIn(const PendingHold::Part& part) {
  for (const auto& [buffer, pages] : part.missing) {
    for (bool more = true; more;) {
      if (!mover_.MayMoveIn(part.device)) return false;
      SpillTable::Moves moves;
      {
        const SpillHandle::Lock lock(*context_.handle);
        const uint64_t room = FreeRoom(lock, part.device);
        if (room < buffer->page_bytes) return false;
        more = lock.table.StartMoveIn(
                   *buffer, pages,
                   std::min(room, mover_.move_bytes(part.device)), moves) != 0;
      }
      mover_.Run(moves);
    }
  }
  return true;
}

void SpillActor::MoveOut(int device, Instant now) {
  uint64_t shortfall = 0;
  bool has_victims = false;
  for (bool more = true; more && mover_.MayMoveOut(device);) {
    SpillTable::Moves moves;
    {
      const SpillHandle::Lock lock(*context_.handle);
      shortfall = lock.arbiter.Shortfall(device);
      has_victims = lock.table.totals(device).spillable != 0;
      more = shortfall != 0 &&
             lock.table.StartEviction(
                 device, std::min(shortfall, mover_.move_bytes(device)),
                 moves) != 0;
    }
    mover_.Run(moves);
  }
  if (shortfall == 0 || !mover_.idle(device)) return;
  // The room that the holds were taken for has gone, so the newest gives way.
  const Entry newest = devices_[device].holds.back();
  // Release it first, or the message would count it as an obstacle.
  newest->hold().Release();
  const absl::Status why =
      queue_.NoRoom(*newest,
                    has_victims ? HoldArbiter::Verdict::kHostFull
                                : HoldArbiter::Verdict::kNoRoom,
                    device);
  ReleaseHolds(device, now, [&](const PendingHold& entry) {
    return &entry == newest.get() ? why : absl::OkStatus();
  });
}

// Runs only on an idle device, so that it delays no other move for long.
void SpillActor::PinHostCopies(int device) {
  if (!mover_.idle(device)) return;
  // With this permit taken first, a shutdown either stops the move or awaits
  // it.
  const AdmissionLimiter::Permit permit = context_.handle->moves.Enter();
  if (context_.handle->immediate.closed()) return;
  SpillTable::Moves moves;
  SpillHandle::Lock(*context_.handle)
      .table.StartPinning(device, mover_.move_bytes(device), moves);
  mover_.Run(moves);
}

void SpillActor::ReleaseHolds(
    int device, Instant now,
    absl::FunctionRef<absl::Status(const PendingHold&)> why_not) {
  std::vector<std::pair<Entry, absl::Status>> released;
  std::erase_if(devices_[device].holds, [&](const Entry& entry) {
    absl::Status why = why_not(*entry);
    if (why.ok()) return false;
    released.emplace_back(entry, std::move(why));
    return true;
  });
  for (auto& [entry, why] : released) {
    for (const PendingHold::Part& part : entry->parts) {
      if (part.device != device) devices_[part.device].holds.remove(entry);
    }
    entry->hold().Release();
    queue_.AddAgain(std::move(entry), why, now);
  }
  // An allocation may have released its own hold already, and woken nobody.
  if (!released.empty()) context_.handle->NoteChange();
}

void SpillActor::Resume(WaitingCopy waiting, Instant now) {
  const int device = waiting.copy->device();
  const std::optional<SpillableCopy::Obstacle> obstacle =
      waiting.copy->TryContinue();
  if (obstacle &&
      !(obstacle->needs_memory && FindMemory(waiting.copy, obstacle->pages))) {
    copies_[obstacle->pages.buffer].push_back(std::move(waiting));
  } else if (waiting.since != now) {
    context_.handle->counters(device).waits.Add(waiting.since, now);
  }
}

bool SpillActor::FindMemory(const std::shared_ptr<SpillableCopy>& copy,
                            const BufferRange& pages) {
  SpillableBuffer& buffer = *pages.buffer;
  const uint64_t most =
      std::min(pages.range.bytes(), mover_.move_bytes(buffer.device));
  SpillTable::Moves moves;
  uint64_t on_device = 0;
  uint64_t on_host = 0;
  {
    const SpillHandle::Lock lock(*context_.handle);
    context_.ReadBudget(buffer.device, lock);
    if (!copy->prefers_host()) {
      const uint64_t wanted = RoundUp(most, buffer.page_bytes);
      on_device = RoundDown(
          SaturatingSub(wanted, lock.arbiter.Shortfall(buffer.device, wanted)),
          buffer.page_bytes);
    }
    if (on_device == 0)
      on_host = lock.table.StartMoveToHost(buffer, pages.range, most, moves);
  }
  mover_.Run(moves, nullptr, copy);
  if (on_host != 0) return false;

  // At the cap on host memory, one page may still fit in place of a clean one.
  const bool host_is_full = on_device == 0;
  auto request = std::make_shared<HoldRequest>();
  request->hold =
      std::make_shared<PageHold>(context_.handle, PageHold::Holder::kInternal);
  request->hold->AddPages(
      buffer,
      {pages.range.begin,
       pages.range.begin + std::max(on_device, buffer.page_bytes)},
      /*written=*/true);
  request->number = context_.handle->NextNumber();
  request->done = [copy, host_is_full, &spill = *context_.handle](
                      absl::StatusOr<std::shared_ptr<PageHold>> hold) {
    if (hold.ok()) {
      copy->Keep(*std::move(hold));
    } else if (!absl::IsResourceExhausted(hold.status())) {
      copy->Fail(hold.status());
    } else if (!host_is_full) {
      // Another request or process has taken the room since it was measured.
      copy->PreferHost();
    } else {
      copy->Fail(
          Annotate(hold.status(),
                   absl::StrFormat(
                       "a page that is not on its device has no memory to be "
                       "written in, since host copies are limited to "
                       "max_spilled_bytes, which is %d",
                       spill.max_host_bytes())));
    }
    spill.actor.Send(message::AwaitPage{copy});
  };
  context_.handle->Send(std::move(request));
  return true;
}

}  // namespace berth::internal
