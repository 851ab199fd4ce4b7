#include "actors/spill/page_hold.h"

#include <algorithm>
#include <limits>

#include "actors/device_blocks.h"

namespace berth::internal {

void MergeRanges(BufferRanges& ranges) {
  if (ranges.size() < 2) return;
  std::ranges::sort(ranges, std::less(), [](const BufferRange& one) {
    return std::pair(one.buffer->device, one.range.begin);
  });
  BufferRange* last = ranges.begin();
  for (const BufferRange& next : std::span(ranges).subspan(1)) {
    if (next.buffer == last->buffer && next.range.begin <= last->range.end) {
      last->range.end = std::max(last->range.end, next.range.end);
    } else {
      *++last = next;
    }
  }
  ranges.erase(last + 1, ranges.end());
}

std::shared_ptr<PageHold> PageHold::ExtendResidencies(
    const std::shared_ptr<SpillHandle>& spill, std::span<const View> views) {
  std::shared_ptr<PageHold> hold;
  for (const View& view : views) {
    if (view.bytes() == 0 || !view.block()->is_spillable() ||
        DeviceOf(*view.block()).spill != spill) {
      continue;
    }
    if (!hold) hold = std::make_shared<PageHold>(spill, Holder::kResidency);
    hold->Add(view, /*written=*/false);
  }
  if (!hold) return nullptr;
  {
    const Lock lock(*spill);
    const BufferRanges wanted = hold->pages_;
    hold->pages_.clear();
    for (const BufferRange& all : wanted) {
      SpillTable::Visit(*all.buffer, all.range,
                        [&](Extent run, const SpillTable::PageState& state) {
                          if (state.residencies != 0 &&
                              state.place == SpillTable::Place::kResident) {
                            hold->AddPages(*all.buffer, run, /*written=*/false);
                          }
                          return true;
                        });
    }
    hold->Take(lock, /*overtakes=*/false);
  }
  return hold->pages_.empty() ? nullptr : hold;
}

void PageHold::Add(const View& view, bool written) {
  if (buffers_.empty() || buffers_.back().block() != view.block())
    buffers_.push_back(view);
  SpillableBuffer& buffer = SpillableOf(*view.block());
  AddPages(buffer, buffer.PagesAround(Extent::Of(view.data(), view.bytes())),
           written);
}

void PageHold::AddPages(SpillableBuffer& buffer, Extent pages, bool written) {
  pages_.push_back({&buffer, pages});
  if (written) written_.push_back({&buffer, pages});
}

bool PageHold::HasConflictingRequests() const {
  return std::ranges::any_of(pages_,
                             [](const BufferRange& one) {
                               return one.buffer->accesses->writes != 0;
                             }) ||
         std::ranges::any_of(written_, [](const BufferRange& one) {
           return one.buffer->accesses->reads != 0;
         });
}

bool PageHold::TryTake(int priority) {
  constexpr uint64_t kLast = std::numeric_limits<uint64_t>::max();
  const Lock lock(*spill_);
  for (const BufferRange& one : pages_) {
    if (HasEarlierCall(one.buffer->pending_spills, kLast, one.range))
      return false;
  }
  const Demands demands = ReadDemands(lock);
  for (const HoldArbiter::Demand& demand : demands) {
    if (demand.pages.resident != demand.page_bytes) return false;
  }
  const HoldArbiter::Decision decision =
      lock.arbiter.Decide(demands, holder_, {-int64_t{priority}, kLast});
  if (decision.verdict != HoldArbiter::Verdict::kFits) return false;
  Take(lock, decision.overtakes);
  MarkWritten(lock);
  return true;
}

bool PageHold::TryShare() {
  const Lock lock(*spill_);
  for (const HoldArbiter::Demand& demand : ReadDemands(lock)) {
    if (demand.pages.resident != demand.page_bytes ||
        demand.pages.held_by_application != demand.page_bytes) {
      return false;
    }
  }
  Take(lock, /*overtakes=*/false);
  MarkWritten(lock);
  return true;
}

PageHold::Demands PageHold::ReadDemands(const Lock& /*lock*/) const {
  Demands demands;
  if (room_bytes() != 0)
    demands.push_back({.device = room_.first, .room_bytes = room_bytes()});
  for (const auto& [buffer, range] : pages_) {
    if (demands.empty() || demands.back().device != buffer->device)
      demands.emplace_back().device = buffer->device;
    demands.back().page_bytes += range.bytes();
    SpillTable::AddTotals(*buffer, range, demands.back().pages);
  }
  return demands;
}

void PageHold::Take(const Lock& lock, bool overtakes) {
  taken_ = true;
  overtakes_ = overtakes;
  Count(lock, 1);
}

void PageHold::MarkWritten(const Lock& lock) const {
  for (const auto& [buffer, range] : written_)
    lock.table.MarkWritten(*buffer, range);
}

void PageHold::Release() {
  // In a forked child, a thread that no longer exists may have the lock.
  if (fork_.forked()) return;
  {
    const Lock lock(*spill_);
    if (!std::exchange(taken_, false)) return;
    Count(lock, -1);
  }
  spill_->NoteMoreSpillable();
}

void PageHold::Count(const Lock& lock, int change) const {
  lock.arbiter.device(room_.first).room_bytes += change * room_bytes();
  for (const auto& [buffer, range] : pages_)
    lock.table.Hold(*buffer, range, holder_, overtakes_, change);
}

}  // namespace berth::internal
