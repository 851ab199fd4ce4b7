#include "actors/shared_pool.h"

#include "core/size.h"

namespace berth::internal {

std::optional<Lease> SharedPool::TryAllocate(const Demand& demand) {
  const std::lock_guard lock(mutex_);
  return TryPass(demand);
}

std::optional<Lease> SharedPool::Arrive(const Demand& demand,
                                        uint64_t booked_bytes, bool may_pass) {
  const std::lock_guard lock(mutex_);
  arrived_bytes_ += booked_bytes;
  std::optional<Lease> lease = may_pass ? TryPass(demand) : std::nullopt;
  if (!lease) {
    ++queued_;
    queued_bytes_ += demand.bytes;
  }
  return lease;
}

std::optional<Lease> SharedPool::TryServe(const Demand& queued) {
  const std::lock_guard lock(mutex_);
  std::optional<Lease> lease = pool_.TryAllocate(queued);
  if (lease) Dequeue(queued);
  return lease;
}

// A request whose job failed stays queued.
absl::StatusOr<Lease> SharedPool::Finish(Pool::Job job, const Demand* queued) {
  const std::lock_guard lock(mutex_);
  const uint64_t old_limit = pool_.limit_bytes();
  absl::StatusOr<Lease> lease = pool_.Finish(std::move(job));
  if (lease.ok() && queued != nullptr) Dequeue(*queued);
  if (pool_.limit_bytes() > old_limit) ++room_version_;
  needs_upkeep_ = pool_.needs_upkeep();
  return lease;
}

void SharedPool::Leave(const Demand& queued) {
  const std::lock_guard lock(mutex_);
  Dequeue(queued);
}

std::optional<Pool::Job> SharedPool::PlanAllocation(const Demand& demand) {
  const std::lock_guard lock(mutex_);
  return pool_.PlanAllocation(demand);
}

Pool::Job SharedPool::PlanTrim() {
  const std::lock_guard lock(mutex_);
  return pool_.PlanTrim();
}

Pool::Job SharedPool::PlanUpkeep() {
  const std::lock_guard lock(mutex_);
  return pool_.PlanUpkeep();
}

void SharedPool::NoteUse(Leaver& leaver, absl::FunctionRef<bool()> in_use) {
  const std::lock_guard lock(mutex_);
  if (in_use()) return StopLeaving(leaver);
  if (leaver.is_linked()) return;
  leaver.number = ++last_leaver_;
  leavers_.push_back(leaver);
  leaving_bytes_ += leaver.bytes;
}

void SharedPool::Free(Lease lease, Leaver& leaver) {
  {
    const std::lock_guard lock(mutex_);
    StopLeaving(leaver);
    pool_.Free(std::move(lease));
    ++room_version_;
    if (pool_.needs_upkeep()) needs_upkeep_ = true;
    if (!closed_ || !(pool_.has_cache() || pool_.needs_upkeep())) return;
  }
  TrimNow();
}

uint64_t SharedPool::MarkLeavers() const {
  const std::lock_guard lock(mutex_);
  return last_leaver_;
}

bool SharedPool::IsWorthWaiting(const Demand& demand, uint64_t mark) const {
  const std::lock_guard lock(mutex_);
  return !leavers_.empty() && leavers_.front().number <= mark &&
         StayingBytes() + demand.bytes <= pool_.limit_bytes();
}

bool SharedPool::IsLimitedFromOutside() const {
  const std::lock_guard lock(mutex_);
  return pool_.limit_bytes() < pool_.capacity_bytes();
}

absl::Status SharedPool::Refuse(const Demand& demand) {
  const std::lock_guard lock(mutex_);
  return pool_.Refuse(demand);
}

void SharedPool::Fail(absl::Status why) {
  const std::lock_guard lock(mutex_);
  failure_.Update(std::move(why));
  failed_ = true;
}

absl::Status SharedPool::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Report SharedPool::Measure(bool for_placement) const {
  const std::lock_guard lock(mutex_);
  const uint64_t used =
      for_placement ? StayingBytes() : pool_.stats().allocated_bytes.current;
  return {
      .load = {.free_bytes =
                   failed_ ? 0
                           : Excess(pool_.limit_bytes(), used + queued_bytes_),
               .total_bytes = pool_.capacity_bytes(),
               .queue_depth = queued_,
               .health = failed_ ? Health::kFailed : Health::kHealthy},
      .arrived_bytes = arrived_bytes_,
      .room_version = room_version_,
      .failure = failure_,
  };
}

MemoryStats SharedPool::stats() const {
  const std::lock_guard lock(mutex_);
  return pool_.stats();
}

void SharedPool::Close() {
  closed_ = true;
  TrimNow();
}

std::optional<Lease> SharedPool::TryPass(const Demand& demand) {
  if (failed_ ||
      (queued_ != 0 &&
       StayingBytes() + queued_bytes_ + demand.bytes > pool_.limit_bytes())) {
    return std::nullopt;
  }
  return pool_.TryAllocate(demand);
}

void SharedPool::Dequeue(const Demand& queued) {
  --queued_;
  queued_bytes_ -= queued.bytes;
}

void SharedPool::StopLeaving(Leaver& leaver) {
  if (!leaver.is_linked()) return;
  leaver.unlink();
  leaving_bytes_ -= leaver.bytes;
}

uint64_t SharedPool::StayingBytes() const {
  return pool_.stats().allocated_bytes.current - leaving_bytes_;
}

void SharedPool::TrimNow() {
  const std::lock_guard one_at_a_time(trim_mutex_);
  Pool::Job job = PlanTrim();
  job.Run();
  // Nobody is left to tell that the device has failed.
  Finish(std::move(job), nullptr).IgnoreError();
}

}  // namespace berth::internal
