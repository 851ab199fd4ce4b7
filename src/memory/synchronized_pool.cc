#include "memory/synchronized_pool.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/printable.h"
#include "core/size.h"

namespace berth::internal {

SynchronizedPool::SynchronizedPool(Pool pool) : pool_(std::move(pool)) {
  Publish();
}

[[gnu::flatten]] SynchronizedPool::Load SynchronizedPool::ReadLoad(
    bool count_dropped_as_free) const {
  Counts counts = published_.Load();
  if (count_dropped_as_free) {
    counts.allocated_bytes -= counts.dropped_bytes;
    counts.booked_bytes -= counts.dropped_booked_bytes;
  }
  const uint64_t limit =
      unlocked().LimitFor(counts.booked_bytes, counts.ceiling_bytes);
  return {.free_bytes = SaturatingSub(
              limit, counts.allocated_bytes + counts.queued_bytes),
          .outside_bytes =
              SaturatingSub(capacity_bytes(), limit + counts.booked_bytes),
          .queued_requests = counts.queued_requests,
          .arrived_bytes = counts.arrived_bytes,
          .room_version = counts.room_version,
          .vacant = counts.leases_in_use == 0 && counts.queued_requests == 0};
}

std::optional<Lease> SynchronizedPool::TryAllocate(const AllocationSpec& spec) {
  const SpinLockHolder lock(mutex_);
  return TryBypassQueue(spec);
}

// On success, skips Publish: the caller passes the lease to Add, which does it.
std::optional<Lease> SynchronizedPool::AllocateOrEnqueue(
    const AllocationSpec& spec, uint64_t booked_bytes, bool may_bypass_queue) {
  const SpinLockHolder lock(mutex_);
  counts_.arrived_bytes += booked_bytes;
  std::optional<Lease> lease =
      may_bypass_queue ? TryBypassQueue(spec) : std::nullopt;
  if (lease) return lease;
  ++counts_.queued_requests;
  counts_.queued_bytes += QueuedBytesOf(spec);
  Publish();
  return lease;
}

std::optional<Lease> SynchronizedPool::TryServe(const AllocationSpec& queued) {
  const SpinLockHolder lock(mutex_);
  if (!LeavesMinFree(queued)) return std::nullopt;
  std::optional<Lease> lease = pool_.TryAllocate(queued);
  if (lease) {
    CountNewLease();
    Dequeue(queued);
  }
  return lease;
}

// If the job failed, `queued` still counts as a queued request.
absl::StatusOr<Lease> SynchronizedPool::Finish(Pool::Job job,
                                               const AllocationSpec* queued) {
  const SpinLockHolder lock(mutex_);
  const uint64_t old_limit = pool_.limit_bytes();
  const uint64_t old_spillable_bytes = pool_.spillable_bytes();
  if (tracks_tenants_) job.RecordNewMemory(history_);
  absl::StatusOr<Lease> lease = pool_.Finish(std::move(job));
  if (lease.ok() && queued != nullptr) {
    CountNewLease();
    Dequeue(*queued);
  }
  if (pool_.limit_bytes() > old_limit ||
      pool_.spillable_bytes() < old_spillable_bytes) {
    ++counts_.room_version;
  }
  needs_upkeep_ = pool_.needs_upkeep();
  Publish();
  return lease;
}

void SynchronizedPool::RemoveQueued(const AllocationSpec& queued) {
  const SpinLockHolder lock(mutex_);
  Dequeue(queued);
  Publish();
}

std::optional<Pool::Job> SynchronizedPool::PlanAllocation(
    const AllocationSpec& spec) {
  const SpinLockHolder lock(mutex_);
  if (!LeavesMinFree(spec)) return std::nullopt;
  std::optional<Pool::Job> job = pool_.PlanAllocation(spec);
  // Planning a reservation deducts its bytes at once, so publish the counts.
  Publish();
  return job;
}

std::optional<Pool::Job> SynchronizedPool::PlanMapping(SpillableBuffer& buffer,
                                                       Extent pages) {
  const SpinLockHolder lock(mutex_);
  return pool_.PlanMapping(buffer, pages);
}

Pool::Job SynchronizedPool::PlanUnmapping(SpillableBuffer& buffer,
                                          Extent pages) {
  const SpinLockHolder lock(mutex_);
  return pool_.PlanUnmapping(buffer, pages);
}

std::optional<uint64_t> SynchronizedPool::RoomToSpillFor(
    const AllocationSpec& spec) {
  const SpinLockHolder lock(mutex_);
  return pool_.RoomToSpillFor(spec);
}

uint64_t SynchronizedPool::SpillableBudget() const {
  const SpinLockHolder lock(mutex_);
  return pool_.SpillableBudget();
}

Pool::Job SynchronizedPool::PlanTrim() {
  const SpinLockHolder lock(mutex_);
  return pool_.PlanTrim();
}

Pool::Job SynchronizedPool::PlanUpkeep() {
  const SpinLockHolder lock(mutex_);
  return pool_.PlanUpkeep();
}

absl::Status SynchronizedPool::Refuse(const AllocationSpec& spec) {
  const SpinLockHolder lock(mutex_);
  return pool_.Refuse(spec);
}

MemoryStats SynchronizedPool::stats() const {
  const SpinLockHolder lock(mutex_);
  MemoryStats stats = pool_.stats();
  stats.largest_free_range_bytes = pool_.LargestFreeRange();
  stats.free_bytes =
      SaturatingSub(pool_.limit_bytes(), stats.allocated_bytes.current);
  return stats;
}

void SynchronizedPool::ResetStats(Reset reset) {
  const SpinLockHolder lock(mutex_);
  pool_.ResetStats(reset);
}

bool SynchronizedPool::Contains(const void* pointer) const {
  const SpinLockHolder lock(mutex_);
  return pool_.Contains(reinterpret_cast<uintptr_t>(pointer));
}

void SynchronizedPool::Add(LeaseRecord& record) {
  const SpinLockHolder lock(mutex_);
  leases_.push_front(record);
  holders_.Add(record.tenant(), record.label, record.held_bytes());
  Publish();
}

void SynchronizedPool::NoteUse(LeaseRecord& record,
                               absl::FunctionRef<bool()> in_use) {
  const SpinLockHolder lock(mutex_);
  LeaseRecord::Drop& drop = record.drop;
  if (in_use()) {
    MarkInUse(record);
  } else if (!drop.is_linked()) {
    record.charge.Refund();
    if (drop.number == 0) drop.number = ++last_drop_;
    const auto earlier = std::find_if(
        dropped_.rbegin(), dropped_.rend(),
        [&](const auto& other) { return other.number < drop.number; });
    dropped_.insert(earlier.base(), drop);
    --counts_.leases_in_use;
    counts_.dropped_bytes += record.bytes;
    counts_.dropped_booked_bytes += record.booked_bytes;
    // Placement counts memory with no handles left as free, so room has grown.
    ++counts_.room_version;
  }
  // This runs on the application's threads. Reading `pool_`, whose cache lines
  // the actor writes, or a full fence would keep the actor waiting for the
  // lock.
  PublishCounts<std::memory_order_release>();
}

void SynchronizedPool::Free(Lease lease, LeaseRecord& record) {
  {
    const SpinLockHolder lock(mutex_);
    MarkInUse(record);
    --counts_.leases_in_use;
    record.unlink();
    holders_.Subtract(record.tenant(), record.label, record.held_bytes());
    if (tracks_tenants_ && record.has_foreign_bytes) {
      history_.SetUnknown(lease.memory());
    } else if (tracks_tenants_) {
      history_.SetTenant(lease.memory(), record.charge.tenant_name());
    }
    pool_.Free(std::move(lease));
    ++counts_.room_version;
    Publish();
    if (pool_.needs_upkeep()) needs_upkeep_ = true;
    if (!closed_ || !(pool_.has_cache() || pool_.needs_upkeep())) return;
  }
  TrimNow();
}

void SynchronizedPool::NoteMoreRoom() {
  const SpinLockHolder lock(mutex_);
  ++counts_.room_version;
  Publish();
}

uint64_t SynchronizedPool::last_drop() const {
  const SpinLockHolder lock(mutex_);
  return last_drop_;
}

bool SynchronizedPool::HasDropsUpTo(uint64_t last_drop) const {
  const SpinLockHolder lock(mutex_);
  return !dropped_.empty() && dropped_.front().number <= last_drop;
}

bool SynchronizedPool::IsWorthWaiting(const AllocationSpec& spec,
                                      uint64_t last_drop) const {
  const SpinLockHolder lock(mutex_);
  if (dropped_.empty() || dropped_.front().number > last_drop) return false;
  return spec.is_whole() ? counts_.leases_in_use == 0
                         : BytesInUse() + QueuedBytesOf(spec) <=
                               pool_.limit_bytes() + pool_.spillable_bytes();
}

bool SynchronizedPool::IsLimitedFromOutside() const {
  const SpinLockHolder lock(mutex_);
  return pool_.limited_by_driver();
}

bool SynchronizedPool::empty() const {
  const SpinLockHolder lock(mutex_);
  return leases_.empty() && counts_.queued_requests == 0;
}

std::vector<LiveBuffer> SynchronizedPool::Snapshot(
    absl::FunctionRef<void(const SpillableBuffer&, LiveBuffer&)> describe) {
  std::vector<LiveBuffer> live;
  ForEachLease([&](LeaseCopy& lease) {
    if (lease.spillable != nullptr) describe(*lease.spillable, lease.buffer);
    live.push_back(std::move(lease.buffer));
  });
  // Empty buffers and reservations have no address, and are listed by age.
  std::ranges::reverse(live);
  std::ranges::stable_sort(live, std::less(), &LiveBuffer::data);
  return live;
}

std::string SynchronizedPool::DescribeHolders() {
  constexpr size_t kMostNamed = 16;
  struct Sum {
    uint64_t count = 0;
    uint64_t bytes = 0;
  };
  // Totals, keyed by tenant name and by whether the leases are reservations.
  std::map<std::pair<std::string, bool>, Sum> sums;
  bool any_dropped = false;
  ForEachLease([&](LeaseCopy& lease) {
    auto& [buffer, booked_bytes, spillable] = lease;
    any_dropped |= buffer.dropped;
    if (buffer.dropped) return;
    Sum& sum = sums[{std::move(buffer.tenant), booked_bytes != 0}];
    ++sum.count;
    sum.bytes += buffer.allocated_bytes + booked_bytes;
  });
  std::vector<std::string> holders;
  for (const auto& [holder, sum] : sums) {
    if (holders.size() == kMostNamed) {
      holders.push_back(
          absl::StrFormat("%d more holders", sums.size() - kMostNamed));
      break;
    }
    const std::string& name = holder.first;
    holders.push_back(absl::StrFormat(
        "%d %s of %d bytes in all, held by %s", sum.count,
        holder.second ? "reservation(s)" : "buffer(s)", sum.bytes,
        name.empty() ? "no named tenant"
                     : absl::StrCat("tenant ", QuoteName(name))));
  }
  if (const Counts counts = published_.Load();
      any_dropped || counts.queued_requests != 0) {
    holders.push_back(
        absl::StrFormat("%d bytes held by unfinished requests",
                        counts.dropped_bytes + counts.queued_bytes));
  }
  return absl::StrJoin(holders, "; ");
}

void SynchronizedPool::Close() {
  closed_ = true;
  TrimNow();
}

inline void SynchronizedPool::Publish() {
  counts_.allocated_bytes = pool_.stats().allocated_bytes.current;
  counts_.booked_bytes = pool_.stats().booked_bytes;
  counts_.ceiling_bytes = pool_.ceiling_bytes();
  // Sequentially consistent, for a PlacementHandle::NoteRoom that follows.
  PublishCounts<std::memory_order_seq_cst>();
}

void SynchronizedPool::CountNewLease() {
  ++counts_.leases_in_use;
  counts_.allocated_bytes = pool_.stats().allocated_bytes.current;
}

std::optional<Lease> SynchronizedPool::TryBypassQueue(
    const AllocationSpec& spec) {
  if (spec.booking || !LeavesMinFree(spec) ||
      (counts_.queued_requests != 0 &&
       BytesInUse() + counts_.queued_bytes + spec.bytes >
           pool_.limit_bytes())) {
    return std::nullopt;
  }
  std::optional<Lease> lease = pool_.TryAllocate(spec);
  if (lease) CountNewLease();
  return lease;
}

bool SynchronizedPool::LeavesMinFree(const AllocationSpec& spec) const {
  if (spec.min_free_bytes == 0) return true;
  const uint64_t taken =
      spec.is_whole() ? 0 : BytesInUse() + QueuedBytesOf(spec);
  return spec.min_free_bytes <= SaturatingSub(pool_.limit_bytes(), taken);
}

void SynchronizedPool::Dequeue(const AllocationSpec& queued) {
  --counts_.queued_requests;
  counts_.queued_bytes -= QueuedBytesOf(queued);
}

void SynchronizedPool::MarkInUse(LeaseRecord& record) {
  if (!record.drop.is_linked()) return;
  record.drop.unlink();
  ++counts_.leases_in_use;
  counts_.dropped_bytes -= record.bytes;
  counts_.dropped_booked_bytes -= record.booked_bytes;
}

// There can be millions of leases, and other devices' actors need the lock to
// drop a buffer. So the lock is held for a few leases at a time, and a dummy
// record in the list marks where to resume.
void SynchronizedPool::ForEachLease(absl::FunctionRef<void(LeaseCopy&)> visit) {
  constexpr size_t kLeasesPerLock = 64;
  std::vector<LeaseCopy> copied;
  LeaseRecord place;
  for (bool more = true; more; copied.clear()) {
    {
      const SpinLockHolder lock(mutex_);
      auto next = place.is_linked() ? leases_.erase(leases_.iterator_to(place))
                                    : leases_.begin();
      for (; next != leases_.end() && copied.size() < kLeasesPerLock; ++next) {
        const SpillableBuffer* const spillable = next->spillable;
        copied.push_back(
            {{next->data, next->requested_bytes,
              spillable == nullptr ? next->bytes : spillable->bytes(),
              next->label, std::string(next->tenant()), next->drop.is_linked()},
             next->booked_bytes,
             spillable});
      }
      more = next != leases_.end();
      if (more) leases_.insert(next, place);
    }
    for (LeaseCopy& lease : copied) visit(lease);
  }
}

void SynchronizedPool::TrimNow() {
  const std::lock_guard one_at_a_time(trim_mutex_);
  Pool::Job job = PlanTrim();
  job.Run();
  // Ignore a device error: the pool is closed, so no request can receive it.
  Finish(std::move(job), nullptr).IgnoreError();
}

}  // namespace berth::internal
