#include "transfer/stream_batcher.h"

#include <algorithm>
#include <chrono>

#include "core/profile_range.h"
#include "core/size.h"

namespace berth::internal {
namespace {

// While urgent jobs keep arriving, normal batches are limited in size and
// count, so an urgent job waits only about 40 us. That costs 10% of throughput.
constexpr uint64_t kPacedBatchBytes = kMiB;
constexpr size_t kPacedDepth = 2;
constexpr std::chrono::milliseconds kPacingTime(100);

// Extends `last` by `next`, if both source and destination are contiguous.
bool Merge(Piece& last, const Piece& next) {
  if (last.to + last.bytes != next.to || last.from + last.bytes != next.from) {
    return false;
  }
  last.bytes += next.bytes;
  return true;
}

}  // namespace

void StreamBatcher::Retire(Instant now, Progress& progress) {
  if (!in_flight()) return;
  size_t finished = submitted_ - retired_;
  if (failure_.ok()) {
    const absl::StatusOr<size_t> count =
        CallBackend([this] { return setup_.queue->Retire(); });
    failure_ = count.status();
    finished = count.value_or(finished);
  }

  InFlightBatch& oldest = batches_[retired_ % batches_.size()];
  // Only a kernel seen still running counts as late; a delayed poll does not.
  if (finished == 0 && oldest.by_kernel &&
      now - oldest_since_ > oldest.allowance) {
    routes_.KernelIsLate();
    // The batches queued behind the late batch must not count as late too.
    for (InFlightBatch& slot : batches_) slot.by_kernel = false;
    batches_[(submitted_ - 1) % batches_.size()].last_late = true;
  }

  for (; finished != 0; --finished) {
    InFlightBatch& slot = batches_[retired_++ % batches_.size()];
    slot.status.Update(failure_);
    if (slot.by_kernel) routes_.KernelWasOnTime();
    if (std::exchange(slot.last_late, false)) routes_.LateKernelEnded(now);
    for (Job* job : slot.jobs) {
      if (job->EndSubmission(slot.status)) progress.finished.push_back(job);
    }
    slot.jobs.clear();
    oldest_since_ = now;
    progress.moved = true;
  }
}

// Whether another batch fits in flight. One slot is reserved for urgent jobs.
bool StreamBatcher::HasRoom(Instant now) const {
  size_t depth = now < paced_until_ ? kPacedDepth : batches_.size() - 1;
  if (jobs_.has_urgent()) depth = batches_.size();
  return submitted_ - retired_ < depth;
}

void StreamBatcher::SubmitBatch(Instant now, Progress& progress) {
  if (jobs_.has_urgent()) paced_until_ = now + kPacingTime;
  IntrusiveList<Job>& jobs = jobs_.TakeTurn();
  const Job& first = jobs.front();
  const bool kernel = setup_.kernel && routes_.kernel_ready(now);
  RouteChooser::Limits limits =
      routes_.LimitsFor(setup_.direction, first.pieces.front().bytes, kernel);
  if (!first.urgent && now < paced_until_) {
    limits.bytes = std::min(limits.bytes, kPacedBatchBytes);
  }

  if (!in_flight()) oldest_since_ = now;
  InFlightBatch& slot = batches_[submitted_++ % batches_.size()];
  const uint64_t bytes = Gather(jobs, limits, slot, progress);
  Route route = routes_.Choose(setup_.direction, pieces_.size(), bytes, kernel);
  if (setup_.competitor != nullptr && setup_.competitor->in_flight()) {
    route = Route::kKernel;
  }
  slot.by_kernel = route == Route::kKernel;
  slot.allowance = RouteChooser::KernelAllowance(bytes);
  const Batch batch{setup_.direction, route, pieces_, setup_.peer};
  const ProfileRange range(NameOf(setup_.direction), bytes);
  slot.status = failure_.ok()
                    ? CallBackend([&] { return setup_.queue->Submit(batch); })
                    : failure_;
  if (slot.status.ok()) counters_.AddBatch(batch, bytes);
  progress.moved = true;
}

uint64_t StreamBatcher::Gather(IntrusiveList<Job>& jobs,
                               RouteChooser::Limits limits, InFlightBatch& slot,
                               Progress& progress) {
  pieces_.clear();
  uint64_t bytes = 0;
  // The job that the last piece came from.
  const Job* last = nullptr;
  const auto has_room = [&] {
    return pieces_.size() < limits.pieces && bytes < limits.bytes;
  };
  while (!jobs.empty() && has_room()) {
    Job& job = jobs.front();
    if (!job.has_checked_piece()) job.CheckMorePieces();
    // Never merge across allocations: the driver refuses such a copy.
    bool may_merge = job.to != nullptr && last != nullptr &&
                     last->to == job.to && last->from == job.from;
    do {
      const Piece piece = job.Cut(limits.bytes - bytes);
      bytes += piece.bytes;
      if (!may_merge || !Merge(pieces_.back(), piece)) pieces_.push_back(piece);
      may_merge = job.to != nullptr;
    } while (job.has_checked_piece() && has_room());
    last = &job;
    ++job.submissions_in_flight;
    slot.jobs.push_back(&job);
    if (!job.pieces.empty()) break;
    jobs.pop_front();
    progress.submitted.push_back(&job);
  }
  return bytes;
}

}  // namespace berth::internal
