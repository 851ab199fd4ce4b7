#include "actors/spill/spill_queue.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace berth::internal {
namespace {

SpillTable::Totals TotalsOf(const std::list<BufferRange>& pages) {
  SpillTable::Totals totals;
  for (const auto& [buffer, range] : pages)
    SpillTable::AddTotals(*buffer, range, totals);
  return totals;
}

}  // namespace

void SpillQueue::Add(std::shared_ptr<SpillRequest> request) {
  Entry& entry = entries_[request->number];
  entry.request = std::move(request);
  for (const auto& [buffer, range] : entry.request->ranges) {
    const Extent pages = entry.request->discard ? buffer->PagesWithin(range)
                                                : buffer->PagesAround(range);
    if (!pages.empty()) entry.left.push_back({buffer, pages});
  }
  if (entry.request->cancelled) Withdraw(*entry.request);
}

void SpillQueue::Withdraw(const SpillRequest& request) {
  const auto found = entries_.find(request.number);
  if (found == entries_.end() ||
      (request.discard && found->second.stage == Stage::kMoving)) {
    return;
  }
  Finish(found->second, absl::CancelledError("the spill was cancelled"));
}

void SpillQueue::Fail(const SpillRequest& request, const absl::Status& why) {
  if (const auto found = entries_.find(request.number); found != entries_.end())
    Finish(found->second, why);
}

void SpillQueue::Advance(Instant now) {
  const absl::Status failure = context_.devices[device_]->health.failure();
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next++->second;
    std::optional<absl::Status> outcome;
    if (!failure.ok()) outcome = failure;
    if (!outcome && entry.stage != Stage::kMoving) outcome = Begin(entry);
    if (!outcome && entry.stage == Stage::kMoving) outcome = MovePages(entry);
    if (outcome) {
      Finish(entry, *outcome);
    } else if (entry.request->discard &&
               entry.stage == Stage::kAfterResidencies) {
      context_.handle->ExpireWaitsBehind(entry.request->number,
                                         entry.request->ranges,
                                         /*written=*/true, now);
    } else if (!mover_.MayMoveOut(device_)) {
      return;
    }
  }
}

std::optional<absl::Status> SpillQueue::Begin(Entry& entry) const {
  const SpillHandle::Lock lock(*context_.handle);
  SpillTable::Totals totals;
  bool after_residencies = false;
  for (const auto& [buffer, range] : entry.request->ranges) {
    const Extent pages = buffer->PagesAround(range);
    SpillTable::AddTotals(*buffer, pages, totals);
    after_residencies |= HasEarlierCall(buffer->pending_residencies,
                                        entry.request->number, pages);
  }
  if (after_residencies || totals.held_by_residencies != 0) {
    SetStage(entry, Stage::kAfterResidencies, lock);
    if (!waits_ended_) return std::nullopt;
    return absl::CancelledError(
        "the service shut down while the request waited for a Residency");
  }
  SetStage(entry, totals.held == 0 ? Stage::kMoving : Stage::kAfterLaunches,
           lock);
  if (entry.stage == Stage::kMoving && !entry.request->discard &&
      lock.table.host_needed_bytes() + totals.resident - totals.reloadable >
          lock.table.max_host_bytes()) {
    return AtHostCap(entry, lock.table.host_needed_bytes(), lock);
  }
  return std::nullopt;
}

std::optional<absl::Status> SpillQueue::MovePages(Entry& entry) {
  const bool discard = entry.request->discard;
  for (auto next = entry.left.begin(); next != entry.left.end();) {
    if (!mover_.MayMoveOut(device_)) return std::nullopt;
    const auto [buffer, pages] = *next;
    SpillTable::Moves moves;
    SpillTable::Totals totals;
    uint64_t started = 0;
    {
      const SpillHandle::Lock lock(*context_.handle);
      const uint64_t most = mover_.move_bytes(device_);
      started = discard ? lock.table.StartDiscard(*buffer, pages, most, moves)
                        : lock.table.StartSpill(*buffer, pages, most, moves);
      // The totals take time for each run of pages, so not for every move.
      if (started == 0) SpillTable::AddTotals(*buffer, pages, totals);
      if (moves.empty() && totals.spillable != 0 && mover_.idle(device_))
        return AtHostCap(entry, lock.table.host_bytes(), lock);
    }
    mover_.Run(moves, entry.request);
    if (started != 0) continue;
    if (totals.mapped == 0 && (!discard || totals.spilled == 0)) {
      next = entry.left.erase(next);
    } else {
      ++next;
    }
  }
  if (entry.left.empty()) return absl::OkStatus();
  // A Residency that could not wait has taken some of the pages meanwhile.
  const SpillHandle::Lock lock(*context_.handle);
  if (!discard && mover_.idle(device_) &&
      TotalsOf(entry.left).held_by_application != 0) {
    SetStage(entry, Stage::kAfterResidencies, lock);
  }
  return std::nullopt;
}

void SpillQueue::SetStage(Entry& entry, Stage stage,
                          const SpillHandle::Lock& /*lock*/) {
  const auto count = [&](int change) {
    const bool blocked = entry.stage == Stage::kAfterResidencies ||
                         entry.stage == Stage::kAfterLaunches;
    const bool active = entry.stage >= Stage::kAfterLaunches;
    for (const BufferRange& one : entry.request->ranges) {
      if (blocked) one.buffer->blocked_spills += change;
      if (active) one.buffer->active_spills += change;
    }
  };
  // A Discard's barrier keeps later requests back, so it needs no counts.
  const bool counts = stage != entry.stage && !entry.request->discard;
  if (counts) count(-1);
  entry.stage = stage;
  if (counts) count(1);
}

absl::Status SpillQueue::AtHostCap(const Entry& entry, uint64_t host_bytes,
                                   const SpillHandle::Lock& lock) {
  const SpillTable::Totals totals = TotalsOf(entry.left);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "cannot spill %d more bytes of device %d: spilled pages take %d bytes of "
      "host memory, and max_spilled_bytes is %d",
      totals.resident - totals.reloadable, entry.request->device, host_bytes,
      lock.table.max_host_bytes()));
}

void SpillQueue::Finish(Entry& entry, const absl::Status& status) {
  SetStage(entry, Stage::kNew, SpillHandle::Lock(*context_.handle));
  const std::shared_ptr<SpillRequest> request = std::move(entry.request);
  entries_.erase(request->number);
  std::exchange(request->done, nullptr)(status);
}

}  // namespace berth::internal
