#ifndef BERTH_MEMORY_SYNCHRONIZED_POOL_H_
#define BERTH_MEMORY_SYNCHRONIZED_POOL_H_

#include <algorithm>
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
#include "core/seq_lock.h"
#include "core/spin.h"
#include "memory/holder_table.h"
#include "memory/pool.h"
#include "memory/tenant.h"

namespace berth::internal {

// A Pool behind a lock, with a count of queued requests and a list of live
// allocations (leases). The lock is needed because handles are destroyed on any
// thread, even after the pool's actor has exited, and because cached pinned
// memory is allocated on the caller's thread. The lock is never held for a
// blocking call or a walk of all leases, and ReadLoad is lock-free.
//
// A lease is *dropped* if its last handle is destroyed, but unfinished requests
// still use the memory. Allocations wait for dropped memory rather than fail.
class SynchronizedPool {
 public:
  // The record of a granted lease, stored in the buffer's Block.
  struct LeaseRecord : ListHook {
    const void* data = nullptr;
    uint64_t requested_bytes = 0;
    uint64_t bytes = 0;
    uint64_t booked_bytes = 0;
    const SpillableBuffer* spillable = nullptr;
    Charge charge;
    std::string label;
    // Whether the memory has another tenant's data that is not yet zeroed.
    bool has_foreign_bytes = false;
    // Linked into `dropped_` while the lease has no handles. `number` orders
    // leases by their first drop. It stays the same if the lease counts as in
    // use again, because a copy waits for one of the application's streams.
    struct Drop : ListHook {
      uint64_t number = 0;
    } drop;

    std::string_view tenant() const {
      return charge.tenant() == nullptr ? std::string_view()
                                        : charge.tenant()->name;
    }
    // A reservation or a spillable buffer has no `bytes` of its own.
    uint64_t held_bytes() const { return std::max(bytes, requested_bytes); }
  };

  struct Load {
    uint64_t free_bytes;
    // The part of the capacity that other processes are using.
    uint64_t outside_bytes;
    uint64_t queued_requests;
    // The next three are described at LoadSnapshot's fields of the same names.
    uint64_t arrived_bytes;
    uint64_t room_version;
    bool vacant;
  };

  explicit SynchronizedPool(Pool pool);

  // The functions from here to needs_upkeep take no lock.
  uint64_t capacity_bytes() const { return unlocked().capacity_bytes(); }
  std::string DescribeSize() const { return unlocked().DescribeSize(); }
  bool CouldEverFit(const AllocationSpec& spec) const {
    return unlocked().CouldEverFit(spec);
  }
  uint64_t BytesTakenBy(const AllocationSpec& spec) const {
    return unlocked().BytesTakenBy(spec);
  }
  bool supports_spilling() const { return unlocked().supports_spilling(); }
  // Whether other processes can allocate from the same memory.
  bool shared() const { return unlocked().shared(); }
  Load ReadLoad(bool count_dropped_as_free) const;
  // Rises whenever the pool may have more room than before.
  uint64_t room_version() const { return room_version_; }
  bool needs_upkeep() const { return needs_upkeep_; }

  // Allocates from the cache, if that leaves room for all queued requests.
  // Every lease that this class returns must be passed to Add.
  std::optional<Lease> TryAllocate(const AllocationSpec& spec);
  // Registers a request that has reached the pool's actor. `booked_bytes`,
  // which placement deducted for the request, is added to Load::arrived_bytes.
  // If `may_bypass_queue`, tries TryAllocate. A request that gets no lease
  // counts as queued until TryServe or Finish serves it, or until RemoveQueued.
  std::optional<Lease> AllocateOrEnqueue(const AllocationSpec& spec,
                                         uint64_t booked_bytes,
                                         bool may_bypass_queue);
  std::optional<Lease> TryServe(const AllocationSpec& queued);
  absl::StatusOr<Lease> Finish(Pool::Job job, const AllocationSpec* queued);
  void RemoveQueued(const AllocationSpec& queued);

  // These call Pool's functions of the same names under the lock.
  std::optional<Pool::Job> PlanAllocation(const AllocationSpec& spec);
  std::optional<Pool::Job> PlanMapping(SpillableBuffer& buffer, Extent pages);
  Pool::Job PlanUnmapping(SpillableBuffer& buffer, Extent pages);
  std::optional<uint64_t> RoomToSpillFor(const AllocationSpec& spec);
  uint64_t SpillableBudget() const;
  Pool::Job PlanTrim();
  Pool::Job PlanUpkeep();
  absl::Status Refuse(const AllocationSpec& spec);
  MemoryStats stats() const;
  void ResetStats(Reset reset);
  bool Contains(const void* pointer) const;

  // Starts recording which tenant last used each free range. This is off, and
  // costs nothing, until a request names a tenant.
  void TrackTenants() { tracks_tenants_ = true; }
  bool tracks_tenants() const { return tracks_tenants_; }
  // The parts of a new lease that must be zeroed before `tenant`, which may be
  // null, sees them.
  std::vector<std::span<std::byte>> ForeignParts(const Lease& lease,
                                                 const Tenant* tenant) const {
    if (!tracks_tenants_) return {};
    const SpinLockHolder lock(mutex_);
    return history_.ForeignParts(
        lease.memory(), tenant == nullptr ? std::string_view() : tenant->name);
  }

  void Add(LeaseRecord& record);
  // Marks a lease as dropped, or as in use again. `in_use` is called under the
  // lock, so that the last of several racing calls records the current state.
  void NoteUse(LeaseRecord& record, absl::FunctionRef<bool()> in_use);
  void Free(Lease lease, LeaseRecord& record);
  // Raises room_version(), so that requests that this pool refused are retried.
  void NoteMoreRoom();

  // The Drop::number of the most recently dropped lease.
  uint64_t last_drop() const;
  // Whether a lease with a drop number up to `last_drop` is still to be freed.
  // Later drops do not count, or steady traffic could keep a request waiting
  // for ever.
  bool HasDropsUpTo(uint64_t last_drop) const;
  // HasDropsUpTo, if `spec` would fit with all dropped leases freed, and all
  // spillable pages spilled.
  bool IsWorthWaiting(const AllocationSpec& spec, uint64_t last_drop) const;
  // Whether other processes' use, as last sampled, is what limits the pool.
  bool IsLimitedFromOutside() const;

  // Returns `read(const HolderTable&)`, which is called under the lock.
  template <typename Read>
  auto ReadHolders(Read read) const {
    const SpinLockHolder lock(mutex_);
    return read(holders_);
  }

  // Whether the pool has no lease and no queued request.
  bool empty() const;
  // Only the pool's actor may call Snapshot and DescribeHolders.
  // `describe` completes the entry of each spillable buffer.
  std::vector<LiveBuffer> Snapshot(
      absl::FunctionRef<void(const SpillableBuffer&, LiveBuffer&)> describe);
  std::string DescribeHolders();

  // Call after the pool's actor has exited. From then on, the thread that frees
  // memory also returns it to the driver. Blocks.
  void Close();

 private:
  // The counts that ReadLoad reads, copied to `published_` after each change.
  struct Counts {
    uint64_t allocated_bytes = 0;
    uint64_t booked_bytes = 0;
    uint64_t ceiling_bytes = 0;
    uint64_t dropped_bytes = 0;
    uint64_t dropped_booked_bytes = 0;
    uint64_t leases_in_use = 0;
    uint64_t queued_requests = 0;
    uint64_t queued_bytes = 0;
    uint64_t arrived_bytes = 0;
    uint64_t room_version = 0;
  };

  // Only for the functions of Pool that read constants, and so need no lock.
  const Pool& unlocked() const ABSL_NO_THREAD_SAFETY_ANALYSIS { return pool_; }
  // Updates the counts that come from `pool_`, and publishes all the counts.
  void Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <std::memory_order kOrder>
  void PublishCounts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    room_version_.store(counts_.room_version, std::memory_order_release);
    published_.Store<kOrder>(counts_);
  }
  void CountNewLease() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Lease> TryBypassQueue(const AllocationSpec& spec)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool LeavesMinFree(const AllocationSpec& spec) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dequeue(const AllocationSpec& queued)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MarkInUse(LeaseRecord& record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t BytesInUse() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return pool_.stats().allocated_bytes.current - counts_.dropped_bytes;
  }

  uint64_t QueuedBytesOf(const AllocationSpec& spec) const {
    if (spec.bytes <= capacity_bytes()) return spec.bytes;
    // A spillable buffer that is larger than the pool starts with no memory.
    return spec.kind == AllocationKind::kSpillable ? 0 : capacity_bytes();
  }
  struct LeaseCopy {
    LiveBuffer buffer;
    uint64_t booked_bytes;
    const SpillableBuffer* spillable;
  };
  // Calls `visit` for each lease, without the lock.
  void ForEachLease(absl::FunctionRef<void(LeaseCopy&)> visit);
  void TrimNow();

  Pool pool_ ABSL_GUARDED_BY(mutex_);
  alignas(64) mutable SpinLock mutex_;
  Counts counts_ ABSL_GUARDED_BY(mutex_);
  // The live leases, newest first.
  IntrusiveList<LeaseRecord> leases_ ABSL_GUARDED_BY(mutex_);
  // The leases with no handles left, sorted by Drop::number.
  IntrusiveList<LeaseRecord::Drop> dropped_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_drop_ ABSL_GUARDED_BY(mutex_) = 0;
  TenantHistory history_ ABSL_GUARDED_BY(mutex_);
  HolderTable holders_ ABSL_GUARDED_BY(mutex_);

  alignas(64) SeqLock<Counts> published_;
  std::atomic<uint64_t> room_version_ = 0;
  // These flags have their own cache line, as they are mostly only read.
  alignas(64) std::atomic<bool> needs_upkeep_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> tracks_tenants_ = false;
  // Serialises jobs after Close, when no actor is left to order them.
  std::mutex trim_mutex_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SYNCHRONIZED_POOL_H_
