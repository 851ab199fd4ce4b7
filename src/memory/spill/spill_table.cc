#include "memory/spill/spill_table.h"

#include <algorithm>
#include <iterator>

#include "core/size.h"

namespace berth::internal {
namespace {

using Backing = SpillTable::Backing;
using HostMemory = SpillTable::HostMemory;
using MoveKind = SpillTable::Move::Kind;
using PageState = SpillTable::PageState;
using Place = SpillTable::Place;

// Adds `bytes` of pages in `state` to `sum`. To subtract, negate `bytes`.
void AddPages(const PageState& state, uint64_t bytes, SpillTable::Totals& sum) {
  const bool resident = state.place == Place::kResident;
  const bool stays = resident || state.place == Place::kMovingIn;
  const bool leaves = state.place == Place::kMovingOut;
  if (stays || leaves) sum.mapped += bytes;
  if (stays || state.holds != 0) sum.wanted += bytes;
  if (state.holds != 0) {
    sum.held += bytes;
    if (state.application_holds != 0) sum.held_by_application += bytes;
    if (state.residencies != 0) sum.held_by_residencies += bytes;
    if (state.overtaking_holds != 0) sum.held_by_overtaking += bytes;
  }
  if (resident) {
    sum.resident += bytes;
    if (state.holds == 0) sum.spillable += bytes;
    if (state.backing == Backing::kFile || state.backing == Backing::kZeros) {
      sum.reloadable += bytes;
    } else if (state.holds == 0) {
      sum.spillable_to_host += bytes;
    }
  } else if (!leaves && state.backing != Backing::kZeros) {
    sum.spilled += bytes;
  }
  if (state.host == HostMemory::kNone) return;
  sum.host += bytes;
  if (!stays && state.holds == 0) sum.host_needed += bytes;
}

// The start of `pages`: at most `max_bytes`, but at least one page.
Extent FirstPages(const SpillTable::Buffer& buffer, Extent pages,
                  uint64_t max_bytes) {
  const uint64_t bytes =
      std::max(RoundDown(max_bytes, buffer.page_bytes), buffer.page_bytes);
  return {pages.begin, pages.begin + std::min(pages.bytes(), bytes)};
}

bool IsVictim(const PageState& state) {
  return state.place == Place::kResident && state.holds == 0;
}

}  // namespace

template <typename Change>
void SpillTable::Update(Buffer& buffer, Extent pages, Change change) {
  Runs& runs = buffer.runs_;
  // Splitting at the end can cut the first run, so split there first.
  const auto after = Split(buffer, pages.end);
  const auto first = Split(buffer, pages.begin);
  for (auto next = first; next != after; ++next) {
    Run& run = next->second;
    Unlink(run);
    change(run.state);
    // Only victims need the time, and without it more runs can merge.
    if (!IsVictim(run.state)) run.state.used_at = 0;
    Link(run);
  }
  // Merges each run into the next one, if their states are now equal.
  for (auto left = first == runs.begin() ? first : std::prev(first);
       left != after && std::next(left) != runs.end();) {
    const auto right = std::next(left);
    if (left->second.state == right->second.state) {
      Unlink(left->second);
      Unlink(right->second);
      right->second.pages.begin = left->second.pages.begin;
      Link(right->second);
      runs.erase(left);
    }
    left = right;
  }
  Publish(buffer.device);
}

void SpillTable::Add(Buffer& buffer, bool resident) {
  buffer.number_ = ++last_use_;
  const PageState state =
      resident ? PageState{.used_at = last_use_}
               : PageState{.place = Place::kAbsent, .backing = Backing::kZeros};
  Link(buffer.runs_.try_emplace(buffer.pages.end, buffer, buffer.pages, state)
           .first->second);
  Publish(buffer.device);
}

bool SpillTable::Remove(Buffer& buffer) {
  if (buffer.moves_ != 0) {
    // The pages count as leaving, so that no other page is spilled for them.
    buffer.removed_ = true;
    Update(buffer, buffer.pages, [](PageState& state) {
      const bool mapped =
          state.place != Place::kAbsent && state.place != Place::kMovingOnHost;
      state = {.place = mapped ? Place::kMovingOut : Place::kAbsent,
               .backing = Backing::kZeros};
    });
    return false;
  }
  for (auto& [end, run] : buffer.runs_) Unlink(run);
  buffer.runs_.clear();
  Publish(buffer.device);
  return true;
}

void SpillTable::AddTotals(const Buffer& buffer, Extent pages, Totals& sum) {
  Visit(buffer, pages, [&](Extent run, const PageState& state) {
    AddPages(state, run.bytes(), sum);
    return true;
  });
}

void SpillTable::Visit(
    const Buffer& buffer, Extent pages,
    absl::FunctionRef<bool(Extent, const PageState&)> visit) {
  for (auto next = buffer.runs_.upper_bound(pages.begin);
       next != buffer.runs_.end() && next->second.pages.begin < pages.end;
       ++next) {
    if (!visit(next->second.pages.Intersection(pages), next->second.state))
      return;
  }
}

void SpillTable::VisitHeld(
    int device, size_t most,
    absl::FunctionRef<void(const Buffer&, uint64_t)> visit) const {
  for (const Run& run : devices_[device].in_use) {
    if (most-- == 0) return;
    visit(run.buffer, run.pages.bytes());
  }
}

void SpillTable::Hold(Buffer& buffer, Extent pages, Holder holder,
                      bool overtaking, int change) {
  const uint64_t now = ++last_use_;
  Update(buffer, pages, [&](PageState& state) {
    state.holds += change;
    if (holder != Holder::kInternal) state.application_holds += change;
    if (holder == Holder::kResidency) state.residencies += change;
    if (overtaking) state.overtaking_holds += change;
    state.used_at = now;
  });
}

void SpillTable::CountCopy(Buffer& buffer, Extent pages, int change) {
  const uint64_t now = ++last_use_;
  Update(buffer, pages, [&](PageState& state) {
    state.copies += change;
    state.used_at = now;
  });
}

void SpillTable::MarkWritten(Buffer& buffer, Extent pages) {
  const auto is_clean = [](const PageState& state) {
    return state.backing != Backing::kNone;
  };
  if (!Find(buffer, pages, pages.bytes(), is_clean)) return;
  Update(buffer, pages,
         [](PageState& state) { state.backing = Backing::kNone; });
}

void SpillTable::MarkInFile(Buffer& buffer) {
  Update(buffer, buffer.pages, [](PageState& state) {
    if (state.host == HostMemory::kNone) state.backing = Backing::kFile;
  });
}

uint64_t SpillTable::StartEviction(int device, uint64_t max_bytes,
                                   Moves& moves) {
  const auto start = [&](const auto& victims) -> uint64_t {
    if (victims.empty()) return 0;
    Buffer& buffer = victims.begin()->buffer;
    return StartMoveOut(buffer,
                        FirstPages(buffer, victims.begin()->pages,
                                   RoundUp(max_bytes, buffer.page_bytes)),
                        moves);
  };
  const uint64_t bytes = start(devices_[device].victims);
  return bytes != 0 ? bytes : start(devices_[device].victims_at_cap);
}

uint64_t SpillTable::StartSpill(Buffer& buffer, Extent pages,
                                uint64_t max_bytes, Moves& moves) {
  const std::optional<Extent> found = Find(buffer, pages, max_bytes, IsVictim);
  return found ? StartMoveOut(buffer, *found, moves) : 0;
}

uint64_t SpillTable::StartDiscard(Buffer& buffer, Extent pages,
                                  uint64_t max_bytes, Moves& moves) {
  const auto is_spilled = [](const PageState& state) {
    return state.place == Place::kAbsent && state.backing != Backing::kZeros;
  };
  for (Extent rest = pages; !rest.empty();) {
    const std::optional<Extent> spilled =
        Find(buffer, rest, rest.bytes(), is_spilled);
    if (!spilled) break;
    Start(MoveKind::kFreeHost, buffer, *spilled, moves);
    Update(buffer, *spilled,
           [](PageState& state) { state.backing = Backing::kZeros; });
    rest.begin = spilled->end;
  }
  const std::optional<Extent> found = Find(buffer, pages, max_bytes, IsVictim);
  return found ? Start(MoveKind::kDiscard, buffer, *found, moves) : 0;
}

uint64_t SpillTable::StartMoveIn(Buffer& buffer, Extent pages,
                                 uint64_t max_bytes, Moves& moves) {
  const std::optional<Extent> found = Find(
      buffer, pages, max_bytes,
      [](const PageState& state) { return state.place == Place::kAbsent; });
  return found ? Start(MoveKind::kIn, buffer, *found, moves) : 0;
}

uint64_t SpillTable::StartMoveToHost(Buffer& buffer, Extent pages,
                                     uint64_t max_bytes, Moves& moves) {
  pages.end =
      pages.begin + FindHostRoom(FirstPages(buffer, pages, max_bytes).bytes(),
                                 buffer.page_bytes, moves);
  return pages.empty() ? 0 : Start(MoveKind::kToHost, buffer, pages, moves);
}

uint64_t SpillTable::StartPinning(int device, uint64_t max_bytes,
                                  Moves& moves) {
  auto& unpinned = devices_[device].unpinned;
  while (!unpinned.empty() && !unpinned.front().buffer.may_pin_host)
    unpinned.pop_front();
  if (unpinned.empty()) return 0;
  Buffer& buffer = unpinned.front().buffer;
  return Start(MoveKind::kPinHost, buffer,
               FirstPages(buffer, unpinned.front().pages, max_bytes), moves);
}

bool SpillTable::CanRun(const Move& move) {
  // A copy never uses the host memory that is being freed.
  return move.kind == MoveKind::kFreeHost ||
         !Find(*move.buffer, move.pages, move.pages.bytes(),
               [](const PageState& state) { return state.copies != 0; });
}

bool SpillTable::EndMove(const Move& move, bool succeeded, Moves& moves) {
  Buffer& buffer = *move.buffer;
  --buffer.moves_;
  if (buffer.removed_) return buffer.moves_ == 0;
  if (move.kind == MoveKind::kFreeHost) return false;
  if (move.kind == MoveKind::kPinHost && !succeeded)
    buffer.may_pin_host = false;

  const bool was_resident =
      move.kind == MoveKind::kOut || move.kind == MoveKind::kDiscard;
  const bool is_resident =
      succeeded ? move.kind == MoveKind::kIn : was_resident;
  const uint64_t now = ++last_use_;
  Update(buffer, move.pages, [&](PageState& state) {
    state.place = is_resident ? Place::kResident : Place::kAbsent;
    state.used_at = now;
    if (!succeeded) return;
    if (move.kind == MoveKind::kPinHost) state.host = HostMemory::kPinned;
    if (move.kind == MoveKind::kToHost || state.backing == Backing::kNone)
      state.backing = Backing::kHost;
    if (move.kind == MoveKind::kDiscard) state.backing = Backing::kZeros;
  });
  // Frees the host memory of discarded pages, or that a failed move has taken.
  if (succeeded ? move.kind == MoveKind::kDiscard
                : move.host == HostMemory::kNone) {
    Start(MoveKind::kFreeHost, buffer, move.pages, moves);
  }
  return false;
}

SpillTable::Runs::iterator SpillTable::Split(Buffer& buffer,
                                             uintptr_t address) {
  const auto right = buffer.runs_.upper_bound(address);
  if (right == buffer.runs_.end() || right->second.pages.begin == address)
    return right;
  Run& run = right->second;
  Unlink(run);
  Run& left = buffer.runs_
                  .try_emplace(right, address, buffer,
                               Extent{run.pages.begin, address}, run.state)
                  ->second;
  run.pages.begin = address;
  Link(left);
  Link(run);
  return right;
}

void SpillTable::Link(Run& run) {
  Device& device = devices_[run.buffer.device];
  const PageState& state = run.state;
  host_bytes_ -= device.totals.host;
  host_needed_bytes_ -= device.totals.host_needed;
  AddPages(state, run.pages.bytes(), device.totals);
  host_bytes_ += device.totals.host;
  host_needed_bytes_ += device.totals.host_needed;

  const bool dirty = state.backing == Backing::kNone;
  const bool has_host = state.host != HostMemory::kNone;
  if (IsVictim(state)) {
    // The run has usually just been used, so its place is at the end.
    device.victims.insert(device.victims.end(), run);
    if (!dirty || has_host)
      device.victims_at_cap.insert(device.victims_at_cap.end(), run);
  }
  if (state.application_holds != 0) device.in_use.push_back(run);
  if (has_host && state.place == Place::kResident) {
    dirty ? spare_host_.push_front(run) : spare_host_.push_back(run);
  } else if (state.host == HostMemory::kPageable &&
             state.place == Place::kAbsent && state.holds == 0 &&
             run.buffer.may_pin_host) {
    device.unpinned.push_back(run);
  }
}

void SpillTable::Unlink(Run& run) {
  Totals& totals = devices_[run.buffer.device].totals;
  host_bytes_ -= totals.host;
  host_needed_bytes_ -= totals.host_needed;
  AddPages(run.state, -run.pages.bytes(), totals);
  host_bytes_ += totals.host;
  host_needed_bytes_ += totals.host_needed;
  run.victims.unlink();
  run.victims_at_cap.unlink();
  run.in_use.unlink();
  run.host_copies.unlink();
}

void SpillTable::Publish(int device) {
  auto& [spillable_bytes, spilled_bytes] = devices_[device].load;
  spillable_bytes.store(totals(device).spillable, std::memory_order_relaxed);
  spilled_bytes.store(totals(device).spilled, std::memory_order_relaxed);
}

std::optional<Extent> SpillTable::Find(
    const Buffer& buffer, Extent pages, uint64_t max_bytes,
    absl::FunctionRef<bool(const PageState&)> matches) {
  std::optional<Extent> found;
  Visit(buffer, pages, [&](Extent run, const PageState& state) {
    if (matches(state)) found = FirstPages(buffer, run, max_bytes);
    return !found;
  });
  return found;
}

uint64_t SpillTable::FindHostRoom(uint64_t bytes, uint64_t page_bytes,
                                  Moves& moves) {
  while (host_bytes_ + bytes > max_host_bytes_ && !spare_host_.empty()) {
    Buffer& buffer = spare_host_.front().buffer;
    const uint64_t lacking = host_bytes_ + bytes - max_host_bytes_;
    Start(MoveKind::kFreeHost, buffer,
          FirstPages(buffer, spare_host_.front().pages,
                     RoundUp(lacking, buffer.page_bytes)),
          moves);
  }
  return std::min(bytes, RoundDown(max_host_bytes_ - host_bytes_, page_bytes));
}

uint64_t SpillTable::StartMoveOut(Buffer& buffer, Extent pages, Moves& moves) {
  const PageState state = RunAt(buffer, pages.begin).second;
  if (state.backing == Backing::kNone && state.host == HostMemory::kNone) {
    pages.end =
        pages.begin + FindHostRoom(pages.bytes(), buffer.page_bytes, moves);
  }
  return pages.empty() ? 0 : Start(MoveKind::kOut, buffer, pages, moves);
}

uint64_t SpillTable::Start(Move::Kind kind, Buffer& buffer, Extent pages,
                           Moves& moves) {
  const PageState before = RunAt(buffer, pages.begin).second;
  if (kind == MoveKind::kFreeHost && before.host == HostMemory::kNone) return 0;
  moves.push_back({kind, &buffer, pages, before.backing, before.host});
  ++buffer.moves_;
  Update(buffer, pages, [kind](PageState& state) {
    const bool needs_host =
        kind == MoveKind::kToHost ||
        (kind == MoveKind::kOut && state.backing == Backing::kNone);
    if (needs_host && state.host == HostMemory::kNone)
      state.host = HostMemory::kPageable;
    switch (kind) {
      case MoveKind::kIn:
        state.place = Place::kMovingIn;
        return;
      case MoveKind::kOut:
      case MoveKind::kDiscard:
        state.place = Place::kMovingOut;
        return;
      case MoveKind::kToHost:
      case MoveKind::kPinHost:
        state.place = Place::kMovingOnHost;
        return;
      case MoveKind::kFreeHost:
        state.host = HostMemory::kNone;
        if (state.backing == Backing::kHost) state.backing = Backing::kNone;
        return;
    }
  });
  return pages.bytes();
}

}  // namespace berth::internal
