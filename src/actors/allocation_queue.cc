#include "actors/allocation_queue.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/device_blocks.h"

namespace berth::internal {
namespace {

constexpr uint64_t kEverySequence = std::numeric_limits<uint64_t>::max();

// Extends `parts`, the sorted ranges to zero, to cover the buffer if zeros were
// requested, and a shareable buffer's padding, which an importer could read.
void AddRequestedZeros(const AllocateRequest& request, const Lease& lease,
                       std::vector<std::span<std::byte>>& parts) {
  if (lease.booking) return;
  const bool shareable = request.spec.kind == AllocationKind::kShareable;
  std::byte* const end_of_buffer = lease.data + lease.requested_bytes;
  std::byte* begin = request.zeroed ? lease.data : end_of_buffer;
  std::byte* end = shareable ? lease.data + lease.bytes : end_of_buffer;
  // Merging into one range zeroes nothing extra: a `zeroed` buffer is zeroed
  // whole, and for new shareable pages `parts` is the whole buffer or empty.
  if (!parts.empty()) {
    begin = std::min(begin, parts.front().data());
    end = std::max(end, std::to_address(parts.back().end()));
  }
  if (begin != end) parts = {{begin, end}};
}

}  // namespace

template <typename T, typename Answer>
void AllocationQueue::AddQuery(RefPtr<Request<T>> request, Answer answer) {
  queries_.push_back({++last_sequence_, [request = std::move(request),
                                         answer](const absl::Status& error) {
                        error.ok() ? answer(*request) : request->Answer(error);
                      }});
}

void AllocationQueue::Handle(message::Allocate message, Instant now) {
  now_ = now;
  RefPtr<AllocateRequest>& request = message.request;
  const bool cancelled = request->cancelled();
  SynchronizedPool& pool = device_->pool;
  const uint64_t room_version = pool.room_version();
  const absl::Status closed = device_->health.WhyClosed();
  std::optional<Lease> lease = pool.AllocateOrEnqueue(
      request->spec, message.booked_bytes,
      !cancelled && !abandoned_ && closed.ok() && queries_.empty());
  if (lease) return Serve(*request, *std::move(lease));
  if (cancelled) return Fail(*request, AllocationCancelled());
  if (abandoned_) return Fail(*request, AbandonedError());
  if (!closed.ok()) return Refuse(std::move(request), closed, room_version);
  allocations_.Add({++last_sequence_, std::move(request)});
}

void AllocationQueue::Handle(message::Free message, Instant /*now*/) {
  ReclaimBlock(message.block);
}

void AllocationQueue::Handle(const message::Withdraw& message,
                             Instant /*now*/) {
  if (allocations_.Remove(*message.request))
    Fail(*message.request, AllocationCancelled());
}

void AllocationQueue::Handle(message::Resample /*message*/, Instant /*now*/) {
  wants_sample_ = true;
}

void AllocationQueue::Handle(const message::GetLoad& message, Instant now) {
  message.request->Answer(device_->State().load);
  device_->ResampleIfOld(now);
}

void AllocationQueue::Handle(message::GetMemoryStats message, Instant /*now*/) {
  AddQuery(std::move(message.request), [this](auto& request) {
    request.Answer(device_->ReadMemoryStats());
  });
}

void AllocationQueue::Handle(message::GetSnapshot message, Instant /*now*/) {
  AddQuery(std::move(message.request), [this](auto& request) {
    request.Answer(device_->pool.Snapshot(
        [this](const SpillableBuffer& buffer, LiveBuffer& live) {
          device_->spill->Describe(buffer, live);
        }));
  });
}

void AllocationQueue::Handle(message::ResetStats message, Instant /*now*/) {
  AddQuery(std::move(message.request),
           [this, reset = message.reset](auto& request) {
             device_->pool.ResetStats(reset);
             request.Answer(absl::OkStatus());
           });
}

void AllocationQueue::Handle(message::EmptyCache message, Instant /*now*/) {
  AddQuery(std::move(message.request), [this](Request<void>& request) {
    delegate_.ReleaseWhatIsDone();
    StartJob({.job = device_->pool.PlanTrim(), .trim = RefPtr(&request)});
  });
}

void AllocationQueue::Handle(message::Synchronize message, Instant /*now*/) {
  AddQuery(std::move(message.request),
           [this](auto& request) { delegate_.Synchronize(request); });
}

void AllocationQueue::Handle(message::Abandon /*message*/, Instant /*now*/) {
  abandoned_ = true;
  while (!allocations_.empty())
    Fail(*allocations_.TakeOldest().request, AbandonedError());
  if (!running_) return;
  // Reply now, but leave the requests counted, so shutdown awaits the worker.
  if (running_->allocation)
    running_->allocation->request->AnswerEarly(AbandonedError());
  if (running_->trim) running_->trim->Reply(AbandonedError());
}

Instant AllocationQueue::Advance(Instant now) {
  now_ = now;
  if (running_ && job_done_.load(std::memory_order_acquire)) FinishJob();
  if (device_->health.failed() || device_->health.stalled())
    RefuseAllIfClosed();
  if (abandoned_) {
    for (Query& query : std::exchange(queries_, {}))
      query.run(AbandonedError());
  }
  if (!page_jobs_.empty() && !last_job_was_for_pages_) StartPageJob();
  bool blocked = false;
  while (!running_ && !blocked) {
    RunQueries(allocations_.empty() ? kEverySequence
                                    : allocations_.oldest().sequence);
    if (running_ || allocations_.empty()) break;
    blocked = !ServeOldest();
  }
  // Queries may overtake an allocation that waits for copies to release memory.
  if (blocked) RunQueries(kEverySequence);
  if (!blocked && device_->telemetry.waits_for_frees)
    device_->telemetry.waits_for_frees = false;

  const bool for_drains = !running_ && drains_.IsTimeToReclaim(now);
  if (!page_jobs_.empty() && !for_drains) StartPageJob();
  if (const uint64_t version = device_->pool.room_version();
      std::exchange(noted_room_version_, version) != version &&
      device_->spill) {
    device_->spill->NoteChange();
  }
  if (!running_ &&
      (for_drains || wants_sample_ || device_->pool.needs_upkeep())) {
    StartJob(
        {.job = device_->pool.PlanUpkeep()},
        /*ask_reclaimables=*/for_drains || device_->placement->has_waiters());
  }
  const Instant next = drains_.Advance(now);
  // A job that only reclaims memory can block on other devices, so allocations
  // may time out during one. The slack gives a quick job time to finish first.
  constexpr std::chrono::milliseconds kUpkeepSlack(20);
  const bool in_upkeep =
      running_ && !running_->allocation && !running_->trim &&
      (!running_->pages || running_->pages->kind == PageJob::Kind::kReclaim);
  if (!blocked && !in_upkeep) return next;
  // Like mapping, spilling is work toward an allocation, and is not a wait.
  if (!allocations_.empty() && allocations_.oldest().room) return next;
  const Clock::duration slack =
      blocked ? Clock::duration::zero() : kUpkeepSlack;
  if (allocations_.first_deadline() == kNever) return next;
  if (allocations_.first_deadline() > now - slack)
    return std::min(next, allocations_.first_deadline() + slack);
  ExpireWaits(now - slack);
  return kAtOnce;
}

void AllocationQueue::Close() {
  if (running_) FinishJob();
  device_->pool.Close();
}

bool AllocationQueue::ServeOldest() {
  SynchronizedPool& pool = device_->pool;
  const AllocationSpec spec = allocations_.oldest().request->spec;
  const auto take = [this] { return allocations_.TakeOldest(); };
  // The pool has room a moment before the spill actor has counted the last
  // move. Wait for that, so that the statistics are right at the reply.
  if (const auto& room = allocations_.oldest().room; room && !room->outcome())
    return false;
  // Read these before allocating, so that a concurrent free is not missed.
  device_->telemetry.waits_for_frees = true;
  const uint64_t room_version = pool.room_version();
  std::optional<uint64_t>& last_drop = allocations_.oldest().last_drop;
  const bool more_to_come = last_drop && pool.IsWorthWaiting(spec, *last_drop);

  if (std::optional<Lease> lease = pool.TryServe(spec)) {
    Serve(*take().request, *std::move(lease));
    return true;
  }
  if (std::optional<Pool::Job> job = pool.PlanAllocation(spec)) {
    StartJob({.job = *std::move(job), .allocation = take()});
    return true;
  }
  if (allocations_.oldest().room) return SpillOrRefuseOldest(room_version);
  if (!last_drop) {
    delegate_.ReleaseWhatIsDone();
    // Ask first: a device that unblocks a copy drops the copy's buffers, and
    // then has nothing to spare. One of these two readings must see that.
    allocations_.oldest().saw_spare =
        !device_->reclaimables.WithSpare().empty();
    last_drop = pool.last_drop();
    return true;
  }
  if (more_to_come) return false;

  if (allocations_.oldest().sequence > reclaimed_after_sequence_ &&
      (allocations_.oldest().saw_spare || pool.IsLimitedFromOutside() ||
       !device_->reclaimables.WithSpare().empty())) {
    reclaimed_after_sequence_ = last_sequence_;
    last_drop.reset();
    StartJob({.job = pool.PlanUpkeep()}, /*ask_reclaimables=*/true);
    return true;
  }
  return SpillOrRefuseOldest(room_version);
}

bool AllocationQueue::SpillOrRefuseOldest(uint64_t room_version) {
  SynchronizedPool& pool = device_->pool;
  Allocation& oldest = allocations_.oldest();
  const AllocationSpec spec = oldest.request->spec;
  absl::Status spilled;
  if (oldest.room) {
    spilled = oldest.room->outcome().value_or(absl::OkStatus());
    oldest.room = nullptr;
  }
  // If the room was made, another allocation has taken it from the cache.
  if (const std::optional<uint64_t> bytes = pool.RoomToSpillFor(spec);
      bytes && spilled.ok()) {
    oldest.room = std::make_unique<RoomRequest>(*device_, *bytes,
                                                oldest.request->priority);
    return false;
  }
  if (spilled.ok() || absl::IsResourceExhausted(spilled)) {
    const absl::Status full = pool.Refuse(spec);
    spilled = spilled.message().empty()
                  ? full
                  : absl::ResourceExhaustedError(absl::StrCat(
                        full.message(), ", and ", spilled.message()));
  }
  Refuse(allocations_.TakeOldest().request, std::move(spilled), room_version);
  return true;
}

void AllocationQueue::StartPageJob() {
  SynchronizedPool& pool = device_->pool;
  while (!running_ && !page_jobs_.empty()) {
    std::shared_ptr<PageJob> next = std::move(page_jobs_.front());
    page_jobs_.pop_front();
    const PageJob::Kind kind = next->kind;
    std::optional<Pool::Job> job;
    if (kind == PageJob::Kind::kMap) {
      job = pool.PlanMapping(*next->buffer, next->pages);
    } else if (kind == PageJob::Kind::kUnmap) {
      job = pool.PlanUnmapping(*next->buffer, next->pages);
    } else {
      delegate_.ReleaseWhatIsDone();
      job = pool.PlanUpkeep();
    }
    if (!job) {
      next->done(absl::AbortedError("an allocation took the room"));
      continue;
    }
    StartJob({.job = *std::move(job), .pages = std::move(next)},
             /*ask_reclaimables=*/kind == PageJob::Kind::kReclaim);
  }
}

void AllocationQueue::Serve(AllocateRequest& request, Lease lease) {
  const uint64_t bytes = lease.requested_bytes;
  Parts to_zero = device_->pool.ForeignParts(lease, request.charge.tenant());
  const bool has_foreign_bytes = !to_zero.empty();
  if (request.zeroed || request.spec.kind == AllocationKind::kShareable)
    AddRequestedZeros(request, lease, to_zero);
  // A spillable buffer that starts with no page mapped reads as zeros.
  if (!to_zero.empty() && lease.spillable() != nullptr &&
      lease.spillable()->mapped_bytes == 0) {
    to_zero.clear();
  }
  device_->telemetry.allocations.Add(request.sent, now_);
  BufferTags tags{.charge = std::move(request.charge),
                  .label = std::move(request.label),
                  .inherited = {request.spec.alignment, request.affinity_key,
                                request.min_compute_capability,
                                request.priority, request.spec.kind},
                  .allowance = std::move(request.allowance),
                  .has_foreign_bytes = has_foreign_bytes};
  if (const auto recording = device_->placement->recording.Get())
    tags.ticket = recording->AddGranted(request, bytes);
  View buffer = MakeLeasedView(device_, std::move(lease), std::move(tags));
  if (to_zero.empty()) return request.Answer(std::move(buffer));
  delegate_.ZeroAndGrant(request, std::move(buffer), std::move(to_zero));
}

void AllocationQueue::RunQueries(uint64_t before_sequence) {
  while (!running_ && !queries_.empty() &&
         queries_.front().sequence < before_sequence) {
    auto task = std::move(queries_.front().run);
    queries_.pop_front();
    task(absl::OkStatus());
  }
}

void AllocationQueue::StartJob(RunningJob running, bool ask_reclaimables) {
  wants_sample_ = false;
  last_job_was_for_pages_ = running.pages != nullptr;
  running_.emplace(std::move(running));
  mapping_since_ = now_;
  job_done_.store(false, std::memory_order_relaxed);
  mapper_.Post([this, ask_reclaimables] {
    if (ask_reclaimables) {
      for (const auto& reclaimable : device_->reclaimables.WithSpare())
        reclaimable->ReleaseUnused();
    }
    running_->job.Run();
    job_done_.store(true, std::memory_order_release);
    device_->inbox.Send(message::Wake{});
  });
}

void AllocationQueue::FinishJob() {
  RunningJob done = *std::move(running_);
  running_.reset();
  SynchronizedPool& pool = device_->pool;
  const uint64_t room_version = pool.room_version();
  // Release the room first, or the spill actor could count it twice.
  if (done.allocation) done.allocation->room = nullptr;
  absl::StatusOr<Lease> lease =
      pool.Finish(std::move(done.job),
                  done.allocation ? &done.allocation->request->spec : nullptr);
  if (pool.room_version() != room_version) device_->placement->NoteRoom();
  if (absl::IsDataLoss(lease.status())) delegate_.OnFatalError(lease.status());
  const absl::Status status =
      device_->health.failed() ? device_->health.failure() : lease.status();
  if (done.trim) done.trim->Answer(status);
  if (done.pages) done.pages->done(lease.status());
  if (!done.allocation) return;

  Allocation& allocation = *done.allocation;
  if (lease.ok()) {
    Serve(*allocation.request, *std::move(lease));
  } else if (allocation.request->cancelled()) {
    Fail(*allocation.request, AllocationCancelled());
  } else if (absl::IsResourceExhausted(lease.status()) && !allocation.retried &&
             pool.IsLimitedFromOutside()) {
    // The job has refreshed the driver's free memory, so a new plan may fit.
    allocation.retried = true;
    allocations_.Add(std::move(allocation));
  } else {
    Refuse(std::move(allocation.request), status, room_version);
  }
}

void AllocationQueue::Refuse(RefPtr<AllocateRequest> request, absl::Status why,
                             uint64_t room_version) {
  device_->pool.RemoveQueued(request->spec);
  request->charge = {};
  device_->placement->actor.Send(message::Refused{
      std::move(request), device_->info.slot(), std::move(why), room_version});
}

void AllocationQueue::Fail(AllocateRequest& request, absl::Status why) {
  device_->pool.RemoveQueued(request.spec);
  request.charge = {};
  request.Answer(std::move(why));
  device_->placement->NoteRoom();
}

void AllocationQueue::RefuseAllIfClosed() {
  const uint64_t room_version = device_->pool.room_version();
  const absl::Status why = device_->health.WhyClosed();
  if (why.ok()) return;
  while (!allocations_.empty())
    Refuse(allocations_.TakeOldest().request, why, room_version);
}

void AllocationQueue::ExpireWaits(Instant now) {
  while (allocations_.first_deadline() <= now) {
    RefPtr<AllocateRequest> request = allocations_.TakeFirstDue().request;
    absl::Status why = absl::DeadlineExceededError(absl::StrFormat(
        "the wait for %d bytes ended while %s of %s", request->spec.bytes,
        running_ ? "Berth was reclaiming memory"
                 : "unfinished copies still held dropped buffers",
        device_->info.name));
    Refuse(std::move(request), std::move(why), device_->pool.room_version());
  }
}

}  // namespace berth::internal
