#include "actors/synchronized_pool.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/size.h"

namespace berth::internal {

std::optional<Lease> SynchronizedPool::TryAllocate(const AllocationSpec& spec) {
  const std::lock_guard lock(mutex_);
  return TryPass(spec);
}

std::optional<Lease> SynchronizedPool::Arrive(const AllocationSpec& spec,
                                              uint64_t booked_bytes,
                                              bool may_pass) {
  const std::lock_guard lock(mutex_);
  arrived_bytes_ += booked_bytes;
  std::optional<Lease> lease = may_pass ? TryPass(spec) : std::nullopt;
  if (!lease) {
    ++queued_;
    queued_bytes_ += QueuedBytesOf(spec);
  }
  return lease;
}

std::optional<Lease> SynchronizedPool::TryServe(const AllocationSpec& queued) {
  const std::lock_guard lock(mutex_);
  if (!LeavesSpare(queued)) return std::nullopt;
  std::optional<Lease> lease = pool_.TryAllocate(queued);
  if (lease) Dequeue(queued);
  return lease;
}

// A request whose job failed stays queued.
absl::StatusOr<Lease> SynchronizedPool::Finish(Pool::Job job,
                                               const AllocationSpec* queued) {
  const std::lock_guard lock(mutex_);
  const uint64_t old_limit = pool_.limit_bytes();
  if (tracks_tenants_) job.RecordNewMemory(history_);
  absl::StatusOr<Lease> lease = pool_.Finish(std::move(job));
  if (lease.ok() && queued != nullptr) Dequeue(*queued);
  if (pool_.limit_bytes() > old_limit) ++room_version_;
  needs_upkeep_ = pool_.needs_upkeep();
  return lease;
}

void SynchronizedPool::Leave(const AllocationSpec& queued) {
  const std::lock_guard lock(mutex_);
  Dequeue(queued);
}

std::optional<Pool::Job> SynchronizedPool::PlanAllocation(
    const AllocationSpec& spec) {
  const std::lock_guard lock(mutex_);
  return LeavesSpare(spec) ? pool_.PlanAllocation(spec) : std::nullopt;
}

Pool::Job SynchronizedPool::PlanTrim() {
  const std::lock_guard lock(mutex_);
  return pool_.PlanTrim();
}

Pool::Job SynchronizedPool::PlanUpkeep() {
  const std::lock_guard lock(mutex_);
  return pool_.PlanUpkeep();
}

void SynchronizedPool::Add(Holding& holding) {
  const std::lock_guard lock(mutex_);
  in_use_.push_back(holding);
}

void SynchronizedPool::NoteUse(Holding& holding,
                               absl::FunctionRef<bool()> in_use) {
  const std::lock_guard lock(mutex_);
  if (in_use()) {
    Unlist(holding);
    in_use_.push_back(holding);
  } else if (!std::exchange(holding.is_leaving, true)) {
    holding.unlink();
    holding.charge.Refund();
    if (holding.leaver_number == 0) holding.leaver_number = ++last_leaver_;
    const auto earlier = std::find_if(
        leavers_.rbegin(), leavers_.rend(), [&](const Holding& other) {
          return other.leaver_number < holding.leaver_number;
        });
    leavers_.insert(earlier.base(), holding);
    leaving_bytes_ += holding.bytes;
    leaving_booked_bytes_ += holding.booked_bytes;
    // To placement it is free already, so an earlier refusal no longer holds.
    ++room_version_;
  }
}

void SynchronizedPool::Free(Lease lease, Holding& holding) {
  {
    const std::lock_guard lock(mutex_);
    Unlist(holding);
    if (tracks_tenants_) RecordTenant(lease, holding);
    pool_.Free(std::move(lease));
    ++room_version_;
    if (pool_.needs_upkeep()) needs_upkeep_ = true;
    if (!closed_ || !(pool_.has_cache() || pool_.needs_upkeep())) return;
  }
  TrimNow();
}

uint64_t SynchronizedPool::MarkLeavers() const {
  const std::lock_guard lock(mutex_);
  return last_leaver_;
}

bool SynchronizedPool::IsWorthWaiting(const AllocationSpec& spec,
                                      uint64_t mark) const {
  const std::lock_guard lock(mutex_);
  if (leavers_.empty() || leavers_.front().leaver_number > mark) return false;
  return spec.is_whole() ? in_use_.empty()
                         : StayingBytes() + spec.bytes <= pool_.limit_bytes();
}

bool SynchronizedPool::IsLimitedFromOutside() const {
  const std::lock_guard lock(mutex_);
  return pool_.limited_by_driver();
}

void SynchronizedPool::AnnounceDrain(uint64_t resumes, absl::Status why) {
  const std::lock_guard lock(mutex_);
  if (resumes == resumes_) draining_ = std::move(why);
}

void SynchronizedPool::BeginDrain(uint64_t resumes) {
  const std::lock_guard lock(mutex_);
  if (resumes == resumes_) is_draining_ = true;
}

void SynchronizedPool::Resume() {
  const std::lock_guard lock(mutex_);
  draining_ = absl::OkStatus();
  is_draining_ = false;
  ++resumes_;
  ++room_version_;
}

bool SynchronizedPool::empty() const {
  const std::lock_guard lock(mutex_);
  return in_use_.empty() && leavers_.empty() && queued_ == 0;
}

std::string SynchronizedPool::DescribeHolders() const {
  constexpr size_t kMostNamed = 16;
  struct Sum {
    uint64_t count = 0;
    uint64_t bytes = 0;
  };
  // By tenant, and whether they are reservations.
  std::map<std::pair<std::string_view, bool>, Sum> sums;
  const std::lock_guard lock(mutex_);
  for (const Holding& holding : in_use_) {
    const Tenant* tenant = holding.charge.tenant();
    Sum& sum = sums[{tenant == nullptr ? std::string_view() : tenant->name,
                     holding.booked_bytes != 0}];
    ++sum.count;
    sum.bytes += holding.bytes + holding.booked_bytes;
  }
  std::vector<std::string> holders;
  for (const auto& [holder, sum] : sums) {
    if (holders.size() == kMostNamed) {
      holders.push_back(
          absl::StrFormat("%d more holders", sums.size() - kMostNamed));
      break;
    }
    const std::string name{holder.first};
    holders.push_back(absl::StrFormat(
        "%d %s of %d bytes in all, held by %s", sum.count,
        holder.second ? "reservation(s)" : "buffer(s)", sum.bytes,
        name.empty()
            ? "no named tenant"
            : absl::StrCat("tenant \"", absl::Utf8SafeCHexEscape(name), "\"")));
  }
  if (!leavers_.empty() || queued_ != 0) {
    holders.push_back(absl::StrFormat("%d bytes held by unfinished requests",
                                      leaving_bytes_ + queued_bytes_));
  }
  return absl::StrJoin(holders, "; ");
}

absl::Status SynchronizedPool::Refuse(const AllocationSpec& spec) {
  const std::lock_guard lock(mutex_);
  return pool_.Refuse(spec);
}

void SynchronizedPool::Fail(absl::Status why) {
  const std::lock_guard lock(mutex_);
  failure_.Update(std::move(why));
  failed_ = true;
}

absl::Status SynchronizedPool::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void SynchronizedPool::SetStalled(absl::Status why) {
  const std::lock_guard lock(mutex_);
  is_stalled_ = !why.ok();
  stalled_ = std::move(why);
  ++room_version_;
}

absl::Status SynchronizedPool::WhyClosed() const {
  if (!failed_ && !is_stalled_ && !is_draining_) return absl::OkStatus();
  return Measure(/*for_placement=*/false).failure;
}

LoadSnapshot SynchronizedPool::Measure(bool for_placement) const {
  const std::lock_guard lock(mutex_);
  const uint64_t used =
      for_placement ? StayingBytes() : pool_.stats().allocated_bytes.current;
  const uint64_t ending_bytes = for_placement ? leaving_booked_bytes_ : 0;
  const uint64_t limit = pool_.limit_bytes(ending_bytes);
  const auto [health,
              cause] = [this]() -> std::pair<Health, const absl::Status&> {
    if (failed_) return {Health::kFailed, failure_};
    if (is_stalled_) return {Health::kStalled, stalled_};
    return {draining_.ok() ? Health::kHealthy : Health::kDraining, draining_};
  }();
  return {
      .load = {.free_bytes = failed_ ? 0 : Excess(limit, used + queued_bytes_),
               .total_bytes = pool_.capacity_bytes(),
               .queue_depth = queued_,
               .health = health},
      .arrived_bytes = arrived_bytes_,
      .room_version = room_version_,
      .failure = cause,
      .vacant = in_use_.empty() && queued_ == 0,
      .outside_bytes =
          Excess(pool_.capacity_bytes(),
                 limit + pool_.stats().booked_bytes - ending_bytes),
  };
}

MemoryStats SynchronizedPool::stats() const {
  const std::lock_guard lock(mutex_);
  MemoryStats stats = pool_.stats();
  stats.largest_free_range_bytes = pool_.LargestFreeRange();
  stats.free_bytes =
      failed_ ? 0 : Excess(pool_.limit_bytes(), stats.allocated_bytes.current);
  return stats;
}

void SynchronizedPool::ResetStats(Reset reset) {
  const std::lock_guard lock(mutex_);
  pool_.ResetStats(reset);
}

std::vector<LiveBuffer> SynchronizedPool::Snapshot() const {
  std::vector<LiveBuffer> live;
  {
    const std::lock_guard lock(mutex_);
    for (const IntrusiveList<Holding>* list : {&in_use_, &leavers_}) {
      for (const Holding& holding : *list) {
        const Tenant* tenant = holding.charge.tenant();
        live.push_back({holding.data, holding.requested_bytes, holding.bytes,
                        holding.label, tenant == nullptr ? "" : tenant->name,
                        list == &leavers_});
      }
    }
  }
  std::stable_sort(live.begin(), live.end(),
                   [](const LiveBuffer& a, const LiveBuffer& b) {
                     return std::less()(a.data, b.data);
                   });
  return live;
}

bool SynchronizedPool::Contains(const void* pointer) const {
  const std::lock_guard lock(mutex_);
  return pool_.Contains(reinterpret_cast<uintptr_t>(pointer));
}

void SynchronizedPool::Close() {
  closed_ = true;
  TrimNow();
}

std::optional<Lease> SynchronizedPool::TryPass(const AllocationSpec& spec) {
  if (failed_ || spec.booking || !LeavesSpare(spec) ||
      (queued_ != 0 &&
       StayingBytes() + queued_bytes_ + spec.bytes > pool_.limit_bytes())) {
    return std::nullopt;
  }
  return pool_.TryAllocate(spec);
}

bool SynchronizedPool::LeavesSpare(const AllocationSpec& spec) const {
  const uint64_t taken = spec.is_whole() ? 0 : StayingBytes() + spec.bytes;
  return spec.spare_bytes <= Excess(pool_.limit_bytes(), taken);
}

void SynchronizedPool::Dequeue(const AllocationSpec& queued) {
  --queued_;
  queued_bytes_ -= QueuedBytesOf(queued);
}

void SynchronizedPool::Unlist(Holding& holding) {
  holding.unlink();
  if (!std::exchange(holding.is_leaving, false)) return;
  leaving_bytes_ -= holding.bytes;
  leaving_booked_bytes_ -= holding.booked_bytes;
}

void SynchronizedPool::RecordTenant(const Lease& lease,
                                    const Holding& holding) {
  if (holding.has_foreign_bytes) return history_.SetUnknown(lease.memory());
  history_.SetTenant(lease.memory(), holding.charge.tenant_name());
}

uint64_t SynchronizedPool::StayingBytes() const {
  return pool_.stats().allocated_bytes.current - leaving_bytes_;
}

void SynchronizedPool::TrimNow() {
  const std::lock_guard one_at_a_time(trim_mutex_);
  Pool::Job job = PlanTrim();
  job.Run();
  // Nobody is left to tell that the device has failed.
  Finish(std::move(job), nullptr).IgnoreError();
}

}  // namespace berth::internal
