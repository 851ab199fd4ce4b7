#include "actors/shared_pool.h"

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
    queued_bytes_ += QueuedBytesOf(demand);
  }
  return lease;
}

std::optional<Lease> SharedPool::TryServe(const Demand& queued) {
  const std::lock_guard lock(mutex_);
  if (!LeavesSpare(queued)) return std::nullopt;
  std::optional<Lease> lease = pool_.TryAllocate(queued);
  if (lease) Dequeue(queued);
  return lease;
}

// A request whose job failed stays queued.
absl::StatusOr<Lease> SharedPool::Finish(Pool::Job job, const Demand* queued) {
  const std::lock_guard lock(mutex_);
  const uint64_t old_limit = pool_.limit_bytes();
  if (tracks_tenants_) job.RecordNewMemory(history_);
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
  return LeavesSpare(demand) ? pool_.PlanAllocation(demand) : std::nullopt;
}

Pool::Job SharedPool::PlanTrim() {
  const std::lock_guard lock(mutex_);
  return pool_.PlanTrim();
}

Pool::Job SharedPool::PlanUpkeep() {
  const std::lock_guard lock(mutex_);
  return pool_.PlanUpkeep();
}

void SharedPool::Add(Holding& holding) {
  const std::lock_guard lock(mutex_);
  in_use_.push_back(holding);
}

void SharedPool::NoteUse(Holding& holding, absl::FunctionRef<bool()> in_use) {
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

void SharedPool::Free(Lease lease, Holding& holding) {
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

uint64_t SharedPool::MarkLeavers() const {
  const std::lock_guard lock(mutex_);
  return last_leaver_;
}

bool SharedPool::IsWorthWaiting(const Demand& demand, uint64_t mark) const {
  const std::lock_guard lock(mutex_);
  if (leavers_.empty() || leavers_.front().leaver_number > mark) return false;
  return demand.is_whole()
             ? in_use_.empty()
             : StayingBytes() + demand.bytes <= pool_.limit_bytes();
}

bool SharedPool::IsLimitedFromOutside() const {
  const std::lock_guard lock(mutex_);
  return pool_.limited_by_driver();
}

void SharedPool::AnnounceDrain(uint64_t resumes, absl::Status why) {
  const std::lock_guard lock(mutex_);
  if (resumes == resumes_) draining_ = std::move(why);
}

void SharedPool::BeginDrain(uint64_t resumes) {
  const std::lock_guard lock(mutex_);
  if (resumes == resumes_) is_draining_ = true;
}

void SharedPool::Resume() {
  const std::lock_guard lock(mutex_);
  draining_ = absl::OkStatus();
  is_draining_ = false;
  ++resumes_;
  ++room_version_;
}

bool SharedPool::empty() const {
  const std::lock_guard lock(mutex_);
  return in_use_.empty() && leavers_.empty() && queued_ == 0;
}

std::string SharedPool::DescribeHolders() const {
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

void SharedPool::SetStalled(absl::Status why) {
  const std::lock_guard lock(mutex_);
  is_stalled_ = !why.ok();
  stalled_ = std::move(why);
  ++room_version_;
}

absl::Status SharedPool::WhyClosed() const {
  if (!failed_ && !is_stalled_ && !is_draining_) return absl::OkStatus();
  return Measure(/*for_placement=*/false).failure;
}

Report SharedPool::Measure(bool for_placement) const {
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

MemoryStats SharedPool::stats() const {
  const std::lock_guard lock(mutex_);
  MemoryStats stats = pool_.stats();
  stats.largest_free_range_bytes = pool_.LargestFreeRange();
  stats.free_bytes =
      failed_ ? 0 : Excess(pool_.limit_bytes(), stats.allocated_bytes.current);
  return stats;
}

void SharedPool::ResetStats(Reset reset) {
  const std::lock_guard lock(mutex_);
  pool_.ResetStats(reset);
}

std::vector<LiveBuffer> SharedPool::Snapshot() const {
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

bool SharedPool::Contains(const void* pointer) const {
  const std::lock_guard lock(mutex_);
  return pool_.Contains(reinterpret_cast<uintptr_t>(pointer));
}

void SharedPool::Close() {
  closed_ = true;
  TrimNow();
}

std::optional<Lease> SharedPool::TryPass(const Demand& demand) {
  if (failed_ || demand.booking || !LeavesSpare(demand) ||
      (queued_ != 0 &&
       StayingBytes() + queued_bytes_ + demand.bytes > pool_.limit_bytes())) {
    return std::nullopt;
  }
  return pool_.TryAllocate(demand);
}

bool SharedPool::LeavesSpare(const Demand& demand) const {
  const uint64_t taken = demand.is_whole() ? 0 : StayingBytes() + demand.bytes;
  return demand.spare_bytes <= Excess(pool_.limit_bytes(), taken);
}

void SharedPool::Dequeue(const Demand& queued) {
  --queued_;
  queued_bytes_ -= QueuedBytesOf(queued);
}

void SharedPool::Unlist(Holding& holding) {
  holding.unlink();
  if (!std::exchange(holding.is_leaving, false)) return;
  leaving_bytes_ -= holding.bytes;
  leaving_booked_bytes_ -= holding.booked_bytes;
}

void SharedPool::RecordTenant(const Lease& lease, const Holding& holding) {
  if (holding.has_foreign_bytes) return history_.SetUnknown(lease.memory());
  history_.SetTenant(lease.memory(), holding.charge.tenant_name());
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
