#include "transfer/stream_batcher.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/profile_range.h"
#include "core/size.h"

namespace berth::internal {
namespace {

// An urgent job waits for two of these, some 40 us, and bulk loses a tenth of
// its rate. So bulk is paced only while urgent jobs keep coming.
constexpr uint64_t kPacedBatchBytes = kMiB;
constexpr size_t kPacedDepth = 2;
constexpr std::chrono::milliseconds kPacingTime(100);

// Extends `last` by `next`, if they are neighbours on both sides.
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
  // Judged only while it is seen unfinished, so slow polling cannot count.
  if (finished == 0 && oldest.by_kernel &&
      now - oldest_since_ > oldest.allowance) {
    routes_.KernelIsLate();
    // Those behind it are late too.
    for (InFlightBatch& submitted : batches_) submitted.by_kernel = false;
    batches_[(submitted_ - 1) % batches_.size()].ends_lateness = true;
  }

  for (; finished != 0; --finished) {
    InFlightBatch& submitted = batches_[retired_++ % batches_.size()];
    submitted.status.Update(failure_);
    if (submitted.by_kernel) routes_.KernelWasOnTime();
    if (std::exchange(submitted.ends_lateness, false))
      routes_.LateKernelEnded(now);
    for (Job* job : submitted.jobs) {
      if (job->EndSubmission(submitted.status))
        progress.finished.push_back(job);
    }
    submitted.jobs.clear();
    oldest_since_ = now;
    progress.moved = true;
  }
}

// The last place is kept for urgent jobs.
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
  InFlightBatch& submitted = batches_[submitted_++ % batches_.size()];
  const uint64_t bytes = Gather(jobs, limits, submitted, progress);
  Route route = routes_.Choose(setup_.direction, pieces_.size(), bytes, kernel);
  if (setup_.rival != nullptr && setup_.rival->in_flight()) {
    route = Route::kKernel;
  }
  submitted.by_kernel = route == Route::kKernel;
  submitted.allowance = RouteChooser::KernelAllowance(bytes);
  const Batch batch{setup_.direction, route, pieces_, setup_.peer};
  const ProfileRange range(NameOf(setup_.direction), bytes);
  submitted.status =
      failure_.ok() ? CallBackend([&] { return setup_.queue->Submit(batch); })
                    : failure_;
  if (submitted.status.ok()) counters_.AddBatch(batch, bytes);
  progress.moved = true;
}

uint64_t StreamBatcher::Gather(IntrusiveList<Job>& jobs,
                               RouteChooser::Limits limits,
                               InFlightBatch& submitted, Progress& progress) {
  pieces_.clear();
  uint64_t bytes = 0;
  // Whose the last piece is.
  const Job* last = nullptr;
  const auto has_room = [&] {
    return pieces_.size() < limits.pieces && bytes < limits.bytes;
  };
  while (!jobs.empty() && has_room()) {
    Job& job = jobs.front();
    if (!job.has_checked_piece()) job.CheckMorePieces();
    // Never across a seam between allocations, which the driver refuses.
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
    submitted.jobs.push_back(&job);
    if (!job.pieces.empty()) break;
    jobs.pop_front();
    progress.submitted.push_back(&job);
  }
  return bytes;
}

}  // namespace berth::internal
