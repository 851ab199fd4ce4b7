#ifndef BERTH_ACTORS_SYNCHRONIZED_POOL_H_
#define BERTH_ACTORS_SYNCHRONIZED_POOL_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/intrusive_list.h"
#include "core/spin.h"
#include "memory/pool.h"
#include "placement/ledger.h"
#include "placement/tenant.h"

namespace berth::internal {

// A pool, with the accounts of what is on its way in and out. Thread-safe:
// placement reads it, pinned requests are served from it on the caller's
// thread, and buffers outlive the actor. The lock is never held over a call
// that blocks.
class SynchronizedPool {
 public:
  // A granted lease, as the accounts know it.
  struct Holding : ListHook {
    const void* data = nullptr;
    uint64_t requested_bytes = 0;
    uint64_t bytes = 0;
    uint64_t booked_bytes = 0;
    Charge charge;
    std::string label;
    // Its place among those that are leaving, or 0. A copy that is held up for
    // a while makes it stay, but does not cost it that place.
    uint64_t leaver_number = 0;
    bool is_leaving = false;
    // Whether another tenant's bytes in it have yet to be zeroed.
    bool has_foreign_bytes = false;
  };

  explicit SynchronizedPool(Pool pool) : pool_(std::move(pool)) {}

  uint64_t capacity_bytes() const { return pool_.capacity_bytes(); }
  bool CouldEverFit(const AllocationSpec& spec) const {
    return pool_.CouldEverFit(spec);
  }
  uint64_t BytesTakenBy(const AllocationSpec& spec) const {
    return pool_.BytesTakenBy(spec);
  }
  // Whether other processes can take its memory.
  bool shared() const { return pool_.shared(); }

  // From the cache, if that leaves room for all that is queued.
  std::optional<Lease> TryAllocate(const AllocationSpec& spec);

  // A request reaches the actor. It is served as by TryAllocate if `may_pass`,
  // and otherwise counts as queued until one of the next three ends that.
  std::optional<Lease> Arrive(const AllocationSpec& spec, uint64_t booked_bytes,
                              bool may_pass);
  std::optional<Lease> TryServe(const AllocationSpec& queued);
  absl::StatusOr<Lease> Finish(Pool::Job job, const AllocationSpec* queued);
  void Leave(const AllocationSpec& queued);

  std::optional<Pool::Job> PlanAllocation(const AllocationSpec& spec);
  Pool::Job PlanTrim();
  Pool::Job PlanUpkeep();
  bool needs_upkeep() const { return needs_upkeep_; }

  // From now on, keeps track of whose bytes free memory holds. Until a request
  // names a tenant, nothing is spent on that.
  void TrackTenants() { tracks_tenants_ = true; }
  bool tracks_tenants() const { return tracks_tenants_; }
  // The parts of a new lease that must be zeroed before `tenant`, which may be
  // null, sees them.
  std::vector<std::span<std::byte>> ForeignParts(const Lease& lease,
                                                 const Tenant* tenant) const {
    if (!tracks_tenants_) return {};
    const std::lock_guard lock(mutex_);
    return history_.ForeignParts(
        lease.memory(), tenant == nullptr ? std::string_view() : tenant->name);
  }

  void Add(Holding& holding);
  // A lease whose handles are gone counts as leaving until it is freed.
  // `in_use` is asked under the lock, so the last call has the last word.
  void NoteUse(Holding& holding, absl::FunctionRef<bool()> in_use);
  void Free(Lease lease, Holding& holding);
  // Stands for the leases that are leaving now.
  uint64_t MarkLeavers() const;
  // Whether some of those have yet to leave, and `spec` could fit then. Later
  // ones do not count, or steady traffic could keep it waiting for ever.
  bool IsWorthWaiting(const AllocationSpec& spec, uint64_t mark) const;
  // Whether other processes' use, as last sampled, is what limits the pool.
  bool IsLimitedFromOutside() const;

  // A drain shows in reports from the first of these on, and turns arrivals
  // away from the second. Neither has an effect after a Resume later than
  // `resumes`.
  void AnnounceDrain(uint64_t resumes, absl::Status why);
  void BeginDrain(uint64_t resumes);
  void Resume();
  uint64_t resumes() const { return resumes_; }
  bool draining() const { return is_draining_; }
  // Nothing is live, leaving or queued.
  bool empty() const;
  std::string DescribeHolders() const;

  absl::Status Refuse(const AllocationSpec& spec);
  void Fail(absl::Status why);
  absl::Status failure() const;
  bool failed() const { return failed_; }
  // With the reason, or with OK once its work moves again.
  void SetStalled(absl::Status why);
  bool stalled() const { return is_stalled_; }
  // Why it takes no allocations, or OK.
  absl::Status WhyClosed() const;
  uint64_t room_version() const { return room_version_; }

  // The memory and health in a report, and the queued allocations as its depth.
  // For placement, what is leaving counts as free.
  LoadSnapshot Measure(bool for_placement) const;
  MemoryStats stats() const;
  void ResetStats(Reset reset);
  std::vector<LiveBuffer> Snapshot() const;
  bool Contains(const void* pointer) const;

  // The actor is gone. From now on memory goes back to the driver as it is
  // freed, on the thread that frees it. Blocks.
  void Close();

 private:
  std::optional<Lease> TryPass(const AllocationSpec& spec);
  uint64_t QueuedBytesOf(const AllocationSpec& spec) const {
    return spec.is_whole() ? capacity_bytes() : spec.bytes;
  }
  bool LeavesSpare(const AllocationSpec& spec) const;
  void Dequeue(const AllocationSpec& queued);
  void Unlist(Holding& holding);
  void RecordTenant(const Lease& lease, const Holding& holding);
  uint64_t StayingBytes() const;
  void TrimNow();

  Pool pool_;
  alignas(64) mutable SpinLock mutex_;
  uint64_t queued_ = 0;
  uint64_t queued_bytes_ = 0;
  uint64_t arrived_bytes_ = 0;
  absl::Status failure_;
  // Set while it drains.
  absl::Status draining_;
  absl::Status stalled_;
  IntrusiveList<Holding> in_use_;
  // Oldest first.
  IntrusiveList<Holding> leavers_;
  uint64_t last_leaver_ = 0;
  uint64_t leaving_bytes_ = 0;
  uint64_t leaving_booked_bytes_ = 0;
  TenantHistory history_;

  std::atomic<uint64_t> room_version_ = 0;
  // These seldom change, and callers read them for each request.
  alignas(64) std::atomic<bool> needs_upkeep_ = false;
  std::atomic<uint64_t> resumes_ = 0;
  std::atomic<bool> is_draining_ = false;
  std::atomic<bool> is_stalled_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> tracks_tenants_ = false;
  // Keeps jobs one at a time once there is no actor to.
  std::mutex trim_mutex_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SYNCHRONIZED_POOL_H_
