#include "actors/pool_actor.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "actors/device_blocks.h"

namespace berth::internal {
namespace {

constexpr uint64_t kAllTurns = std::numeric_limits<uint64_t>::max();

// Adds what is zeroed whoever had the memory before: a `zeroed` buffer, and the
// padding of pages that can be exported. `parts` stay in order and apart.
void AddRequestedZeros(const AllocateRequest& request, const Lease& lease,
                       std::vector<std::span<std::byte>>& parts) {
  if (lease.booking) return;
  const bool shareable = request.spec.kind == AllocationKind::kShareable;
  std::byte* const end_of_buffer = lease.data + lease.requested_bytes;
  std::byte* begin = request.zeroed ? lease.data : end_of_buffer;
  std::byte* end = shareable ? lease.data + lease.bytes : end_of_buffer;
  // Shareable pages are new, so all of them are foreign or none is.
  if (!parts.empty()) {
    begin = std::min(begin, parts.front().data());
    end = std::max(end, std::to_address(parts.back().end()));
  }
  if (begin != end) parts = {{begin, end}};
}

}  // namespace

template <typename T, typename OpKind>
void PoolActor::AddChore(RefPtr<Request<T>> request, OpKind work) {
  chores_.push_back({++last_turn_, [request = std::move(request),
                                    work](const absl::Status& dismissal) {
                       dismissal.ok() ? work(*request)
                                      : request->Answer(dismissal);
                     }});
}

void PoolActor::Handle(message::Allocate message, Instant now) {
  now_ = now;
  RefPtr<AllocateRequest>& request = message.request;
  const bool cancelled = request->cancelled();
  SynchronizedPool& pool = device_->pool;
  const uint64_t room_version = pool.room_version();
  const absl::Status closed = pool.WhyClosed();
  std::optional<Lease> lease =
      pool.Arrive(request->spec, message.booked_bytes,
                  !cancelled && !abandoned_ && closed.ok() && chores_.empty());
  if (lease) return Serve(*request, *std::move(lease));
  if (cancelled) return Dismiss(*request, AllocationCancelled());
  if (abandoned_) return Dismiss(*request, Abandoned());
  if (!closed.ok()) return Refuse(std::move(request), closed, room_version);
  allocations_.Add({++last_turn_, std::move(request)});
}

void PoolActor::Handle(message::Free message, Instant /*now*/) {
  ReclaimBlock(message.block);
}

void PoolActor::Handle(const message::Withdraw& message, Instant /*now*/) {
  if (allocations_.Remove(*message.request))
    Dismiss(*message.request, AllocationCancelled());
}

void PoolActor::Handle(message::Resample /*message*/, Instant /*now*/) {
  wants_sample_ = true;
}

void PoolActor::Handle(const message::GetLoad& message, Instant now) {
  message.request->Answer(device_->State().load);
  device_->ResampleIfOlder(now, kSampleLifetime);
}

void PoolActor::Handle(message::GetMemoryStats message, Instant /*now*/) {
  AddChore(std::move(message.request),
           [this](auto& request) { request.Answer(device_->pool.stats()); });
}

void PoolActor::Handle(message::GetSnapshot message, Instant /*now*/) {
  AddChore(std::move(message.request),
           [this](auto& request) { request.Answer(device_->pool.Snapshot()); });
}

void PoolActor::Handle(message::ResetStats message, Instant /*now*/) {
  AddChore(std::move(message.request),
           [this, reset = message.reset](auto& request) {
             device_->pool.ResetStats(reset);
             request.Answer(absl::OkStatus());
           });
}

void PoolActor::Handle(message::EmptyCache message, Instant /*now*/) {
  AddChore(std::move(message.request), [this](Request<void>& request) {
    ReleaseWhatIsDone();
    Start({.job = device_->pool.PlanTrim(), .trim = RefPtr(&request)});
  });
}

void PoolActor::Handle(message::Synchronize message, Instant /*now*/) {
  AddChore(std::move(message.request),
           [this](auto& request) { Synchronize(request); });
}

void PoolActor::Handle(message::Abandon /*message*/, Instant /*now*/) {
  abandoned_ = true;
  while (!allocations_.empty())
    Dismiss(*allocations_.TakeOldest().request, Abandoned());
  if (!running_) return;
  // They keep their places in the queue until the worker is done.
  if (running_->allocation)
    running_->allocation->request->AnswerEarly(Abandoned());
  if (running_->trim) running_->trim->Reply(Abandoned());
}

absl::Status PoolActor::Abandoned() {
  return absl::CancelledError(
      "the service shut down before the request had finished");
}

Instant PoolActor::Advance(Instant now) {
  now_ = now;
  if (running_ && has_run_.load(std::memory_order_acquire)) FinishRunning();
  if (device_->pool.failed() || device_->pool.stalled()) RefuseQueued();
  if (abandoned_) {
    for (Chore& chore : std::exchange(chores_, {})) chore.task(Abandoned());
  }
  bool stuck = false;
  while (!running_ && !stuck) {
    RunChores(allocations_.empty() ? kAllTurns : allocations_.oldest().turn);
    if (running_ || allocations_.empty()) break;
    stuck = !ServeOldest();
  }
  // An allocation that waits for the device holds up no question.
  if (stuck) RunChores(kAllTurns);
  if (!stuck && device_->awaits_leavers) device_->awaits_leavers = false;

  const bool for_drains = !running_ && drains_.TakeTurnToAskReclaimables(now);
  if (!running_ &&
      (for_drains || wants_sample_ || device_->pool.needs_upkeep())) {
    Start(
        {.job = device_->pool.PlanUpkeep()},
        /*ask_reclaimables=*/for_drains || device_->placement().has_waiters());
  }
  const Instant next = drains_.Advance(now);
  // Upkeep can wait long for other devices, so deadlines expire during it. They
  // do so a little late, so that a quick upkeep fails no short wait.
  constexpr std::chrono::milliseconds kUpkeepSlack(20);
  const bool in_upkeep = running_ && !running_->allocation && !running_->trim;
  if (!stuck && !in_upkeep) return next;
  const Clock::duration slack = stuck ? Clock::duration::zero() : kUpkeepSlack;
  if (allocations_.first_deadline() == kNever) return next;
  if (allocations_.first_deadline() > now - slack)
    return std::min(next, allocations_.first_deadline() + slack);
  ExpireWaits(now - slack);
  return kAtOnce;
}

void PoolActor::Close() {
  if (running_) FinishRunning();
  device_->pool.Close();
}

void PoolActor::ZeroAndGrant(AllocateRequest& request, View buffer,
                             Parts parts) {
  mapper_.Post([waiting = RefPtr(&request), buffer = std::move(buffer),
                parts = std::move(parts)]() mutable {
    for (const std::span<std::byte> part : parts)
      std::ranges::fill(part, std::byte{0});
    NoteZeroed(buffer);
    waiting->Answer(std::move(buffer));
  });
}

void PoolActor::Synchronize(Request<void>& request) {
  request.Answer(absl::OkStatus());
}

bool PoolActor::ServeOldest() {
  SynchronizedPool& pool = device_->pool;
  const AllocationSpec spec = allocations_.oldest().request->spec;
  const auto take = [this] { return allocations_.TakeOldest(); };
  // All before looking, so that memory freed meanwhile is not missed.
  device_->awaits_leavers = true;
  const uint64_t room_version = pool.room_version();
  std::optional<uint64_t>& leavers = allocations_.oldest().leavers;
  const bool more_to_come = leavers && pool.IsWorthWaiting(spec, *leavers);

  if (std::optional<Lease> lease = pool.TryServe(spec)) {
    Serve(*take().request, *std::move(lease));
    return true;
  }
  if (std::optional<Pool::Job> job = pool.PlanAllocation(spec)) {
    Start({.job = *std::move(job), .allocation = take()});
    return true;
  }
  if (!leavers) {
    ReleaseWhatIsDone();
    leavers = pool.MarkLeavers();
    return true;
  }
  if (more_to_come) return false;

  if (allocations_.oldest().turn > looked_after_turn_ &&
      (pool.IsLimitedFromOutside() || !device_->Reclaimables().empty())) {
    looked_after_turn_ = last_turn_;
    leavers.reset();
    Start({.job = pool.PlanUpkeep()}, /*ask_reclaimables=*/true);
    return true;
  }
  Refuse(take().request, pool.Refuse(spec), room_version);
  return true;
}

void PoolActor::Serve(AllocateRequest& request, Lease lease) {
  const uint64_t bytes = lease.requested_bytes;
  Parts to_zero = device_->pool.ForeignParts(lease, request.charge.tenant());
  const bool has_foreign_bytes = !to_zero.empty();
  if (request.zeroed || request.spec.kind == AllocationKind::kShareable)
    AddRequestedZeros(request, lease, to_zero);
  device_->allocations.Add(request.sent, now_);
  BufferTags tags{.charge = std::move(request.charge),
                  .label = std::move(request.label),
                  .inherited = {request.spec.alignment, request.affinity_key,
                                request.min_compute_capability,
                                request.priority, request.spec.kind},
                  .overdraft = std::move(request.overdraft),
                  .has_foreign_bytes = has_foreign_bytes};
  if (const auto recording = device_->placement().recording.Get())
    tags.ticket = recording->AddGranted(request, bytes);
  View buffer = MakeLeasedView(device_, std::move(lease), std::move(tags));
  if (to_zero.empty()) return request.Answer(std::move(buffer));
  ZeroAndGrant(request, std::move(buffer), std::move(to_zero));
}

void PoolActor::RunChores(uint64_t before_turn) {
  while (!running_ && !chores_.empty() && chores_.front().turn < before_turn) {
    auto task = std::move(chores_.front().task);
    chores_.pop_front();
    task(absl::OkStatus());
  }
}

void PoolActor::Start(Running running, bool ask_reclaimables) {
  wants_sample_ = false;
  running_.emplace(std::move(running));
  mapping_since_ = now_;
  has_run_.store(false, std::memory_order_relaxed);
  mapper_.Post([this, ask_reclaimables] {
    if (ask_reclaimables) {
      for (const auto& reclaimable : device_->Reclaimables())
        reclaimable->GiveBack();
    }
    running_->job.Run();
    has_run_.store(true, std::memory_order_release);
    device_->pool_address.Send(message::Wake{});
  });
}

void PoolActor::FinishRunning() {
  Running done = *std::move(running_);
  running_.reset();
  SynchronizedPool& pool = device_->pool;
  const uint64_t room_version = pool.room_version();
  absl::StatusOr<Lease> lease =
      pool.Finish(std::move(done.job),
                  done.allocation ? &done.allocation->request->spec : nullptr);
  if (pool.room_version() != room_version) device_->placement().NoteRoom();
  if (absl::IsDataLoss(lease.status())) OnFatalError(lease.status());
  if (done.trim)
    done.trim->Answer(pool.failed() ? pool.failure() : lease.status());
  if (!done.allocation) return;

  Allocation& allocation = *done.allocation;
  if (lease.ok()) {
    Serve(*allocation.request, *std::move(lease));
  } else if (allocation.request->cancelled()) {
    Dismiss(*allocation.request, AllocationCancelled());
  } else if (absl::IsResourceExhausted(lease.status()) && !allocation.retried &&
             pool.IsLimitedFromOutside()) {
    // The job has seen what the driver really has. A new plan may make room.
    allocation.retried = true;
    allocations_.Add(std::move(allocation));
  } else {
    Refuse(std::move(allocation.request),
           pool.failed() ? pool.failure() : lease.status(), room_version);
  }
}

// Placement decides what comes next: another device, a wait, or the reply.
void PoolActor::Refuse(RefPtr<AllocateRequest> request, absl::Status why,
                       uint64_t room_version) {
  device_->pool.Leave(request->spec);
  request->charge = {};
  device_->placement().address.Send(message::Refused{
      std::move(request), device_->slot(), std::move(why), room_version});
}

void PoolActor::Dismiss(AllocateRequest& request, absl::Status why) {
  device_->pool.Leave(request.spec);
  request.charge = {};
  request.Answer(std::move(why));
  device_->placement().NoteRoom();
}

// Another device may serve them.
void PoolActor::RefuseQueued() {
  const uint64_t room_version = device_->pool.room_version();
  const absl::Status why = device_->pool.WhyClosed();
  if (why.ok()) return;
  while (!allocations_.empty())
    Refuse(allocations_.TakeOldest().request, why, room_version);
}

void PoolActor::ExpireWaits(Instant now) {
  while (allocations_.first_deadline() <= now) {
    const RefPtr<AllocateRequest> request = allocations_.TakeFirstDue().request;
    Dismiss(
        *request,
        absl::DeadlineExceededError(absl::StrFormat(
            "the wait for %d bytes ended while %s of %s", request->spec.bytes,
            running_ ? "Berth was reclaiming memory"
                     : "unfinished copies still held dropped buffers",
            device_->name())));
  }
}

}  // namespace berth::internal
