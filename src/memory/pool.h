#ifndef BERTH_MEMORY_POOL_H_
#define BERTH_MEMORY_POOL_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "berth/options.h"
#include "berth/placement.h"
#include "berth/stats.h"
#include "core/extent.h"
#include "core/size.h"
#include "memory/gauges.h"
#include "memory/heap.h"
#include "memory/spill/spillable_buffer.h"
#include "memory/tenant_history.h"

namespace berth::internal {

// The size, alignment and kind of memory that a request needs from a pool.
struct AllocationSpec {
  uint64_t bytes = 0;
  uint64_t alignment = RangeAllocator::kQuantum;
  AllocationKind kind = AllocationKind::kPooled;
  // The MemorySource to use, by index. The pinned pool has one per NUMA node.
  size_t source = 0;
  // For Reserve: take `bytes` (or kWholeDevice) of capacity, but no memory.
  bool booking = false;
  // The bytes that must stay free afterwards. SynchronizedPool enforces this.
  uint64_t min_free_bytes = 0;

  bool is_whole() const { return booking && bytes == kWholeDevice; }
};

// One allocation from a pool, to be returned with Pool::Free.
struct Lease {
  std::byte* data = nullptr;
  uint64_t requested_bytes = 0;
  // The size including padding. 0 for a kSpillable buffer, whose size varies.
  uint64_t bytes = 0;
  size_t source = 0;
  RangeAllocator::Id id = 0;
  // The dedicated driver allocation. Null for AllocationKind::kPooled.
  std::unique_ptr<Region> own_region = nullptr;
  // Set for a reservation: `requested_bytes` of capacity, but no memory.
  bool booking = false;

  // Null unless this is a kSpillable buffer, and is not empty.
  SpillableBuffer* spillable() const {
    return bytes == 0 ? static_cast<SpillableBuffer*>(own_region.get())
                      : nullptr;
  }

  // The buffer, with the padding that follows it in a heap.
  std::span<std::byte> memory() const {
    if (booking) return {};
    return {data, own_region == nullptr ? bytes : requested_bytes};
  }
};

// All the memory under one capacity limit: a device's, or the pinned memory of
// every NUMA node. Blocking driver calls are returned as Jobs, to be run one at
// a time. Not thread-safe, and has no clock or thread of its own.
class Pool {
 public:
  // The blocking part of a pool operation. It frees evicted memory, obtains any
  // new memory, and samples the driver's free bytes.
  class Job {
   public:
    // Blocks. The pool may be used meanwhile.
    void Run();

    // After Run: records in `history` whether the new memory is zeroed.
    void RecordNewMemory(TenantHistory& history) const;

   private:
    friend class Pool;

    absl::Status Acquire();
    absl::Status CreateSpillable();

    MemorySource* source_ = nullptr;
    std::vector<Task> releases_;
    std::optional<AllocationSpec> spec_;
    uint64_t new_bytes_ = 0;
    uint64_t headroom_bytes_ = 0;
    std::unique_ptr<Heap::Growth> growth_;
    std::unique_ptr<Region> own_region_;
    // For a new kSpillable buffer.
    uint64_t page_bytes_ = 0;
    // The spillable pages to map or, if `new_bytes_` is 0, to unmap.
    SpillableBuffer* buffer_ = nullptr;
    Extent pages_;
    absl::Status status_;
    absl::StatusOr<uint64_t> driver_free_bytes_;
  };

  static constexpr uint64_t kMaxCapacity = uint64_t{1} << 44;

  // Blocks. `headroom` is subtracted from `capacity` and from the driver's free
  // bytes. The capacity is then rounded down to whole pages.
  static absl::StatusOr<Pool> Create(
      std::vector<std::shared_ptr<MemorySource>> sources, uint64_t capacity,
      uint64_t headroom = 0);

  // Fills the cache, in equal parts from each source. Blocks.
  absl::Status Prefill(uint64_t bytes);

  // Allocates from the cache. If that returns nullopt, use PlanAllocation.
  std::optional<Lease> TryAllocate(const AllocationSpec& spec);
  void Free(Lease lease);

  // Returns nullopt, and changes nothing, if there is no room.
  std::optional<Job> PlanAllocation(const AllocationSpec& spec);
  // A job that maps or unmaps pages of a spillable buffer. PlanMapping returns
  // nullopt if there is no room.
  std::optional<Job> PlanMapping(SpillableBuffer& buffer, Extent pages);
  Job PlanUnmapping(SpillableBuffer& buffer, Extent pages);

  // The bytes that spilling must leave free so that `spec` fits. Returns
  // nullopt if those are free already, or no spillable page is mapped.
  std::optional<uint64_t> RoomToSpillFor(const AllocationSpec& spec);
  // The bytes of mapped spillable pages, and the most that there is room for.
  uint64_t spillable_bytes() const { return spillable_bytes_; }
  uint64_t SpillableBudget() const { return spillable_bytes_ + Room(); }

  // A job that returns all cached memory to the driver.
  Job PlanTrim();
  // A job that only frees released regions and samples the driver's free bytes.
  Job PlanUpkeep();
  // Whether released dedicated regions are waiting for a job to free them.
  bool needs_upkeep() const { return !retired_.empty(); }

  // Applies a job that has run. The lease is empty unless the job allocated.
  absl::StatusOr<Lease> Finish(Job job);

  // Counts a refusal, and says why there is no room.
  absl::Status Refuse(const AllocationSpec& spec);

  // The next six functions read only constants, so they are thread-safe.
  const absl::Status& reservation_status(size_t source) const {
    return reservations_[source];
  }
  uint64_t capacity_bytes() const { return capacity_bytes_; }
  bool supports_spilling() const {
    return sources_.front()->has_virtual_memory() && reservation_status(0).ok();
  }
  bool CouldEverFit(const AllocationSpec& spec) const;
  // The limits that CouldEverFit applies, for an error message.
  std::string DescribeSize() const;
  // The size of `spec` with the padding for its kind and alignment. `spec` must
  // be for a whole device, or for at most kMaxCapacity.
  uint64_t BytesTakenBy(const AllocationSpec& spec) const;

  // The most the pool may hold: the lesser of the capacity minus reservations,
  // and `ceiling_bytes_`. Reservations are not deducted from the ceiling, since
  // the process that uses one already lowers the driver's free bytes.
  uint64_t limit_bytes() const {
    return LimitFor(stats_.booked_bytes, ceiling_bytes_);
  }
  // limit_bytes() for values that were read earlier. Thread-safe.
  uint64_t LimitFor(uint64_t booked_bytes, uint64_t ceiling_bytes) const;
  uint64_t ceiling_bytes() const { return ceiling_bytes_; }
  bool limited_by_driver() const {
    return ceiling_bytes_ < capacity_bytes() - stats_.booked_bytes;
  }
  // Whether other processes can allocate from the same memory.
  bool shared() const { return shared_; }
  bool has_cache() const { return IdleBytes() != 0; }
  // The result's `free_bytes` and `largest_free_range_bytes` are not filled in.
  const MemoryStats& stats() const { return stats_; }
  void ResetStats(Reset reset) { Apply(reset, stats_); }
  uint64_t LargestFreeRange() const;
  // Whether the address is in memory that the pool has from its sources.
  bool Contains(uint64_t address) const;

 private:
  Pool() = default;

  std::optional<Job> PlanBooking(AllocationSpec spec, uint64_t room);
  uint64_t PageBytesFor(const AllocationSpec& spillable) const;
  // The memory that a buffer which is not kPooled takes when it is allocated.
  uint64_t NewRegionBytes(const AllocationSpec& spec) const;
  // The bytes that are in no page or region that is in use.
  uint64_t Room() const {
    return SaturatingSub(limit_bytes(), ReservedBytes() - IdleBytes());
  }
  Job PlanAcquisition(size_t source, uint64_t new_bytes);
  // Adds `bytes`, which may be negative, to the pages that `buffer` has mapped.
  void CountMapped(SpillableBuffer& buffer, int64_t bytes);
  uint64_t ReservedBytes() const;
  uint64_t IdleBytes() const;
  // Adds to `job` the eviction of this many bytes of cache.
  void Evict(uint64_t bytes, Job& job);
  Lease Grant(const AllocationSpec& spec, const Heap::Range& range);
  void Count(const Lease& lease);
  void CountReserved();

  // These five members are constant after Create. Other threads read them, so
  // they share no cache line with members that change.
  uint64_t capacity_bytes_ = 0;
  uint64_t unit_bytes_ = 0;
  std::vector<std::shared_ptr<MemorySource>> sources_;
  std::vector<std::unique_ptr<Heap>> heaps_;
  // For each source: the error, if it has a SlabHeap only because reserving
  // addresses for a PagedHeap failed.
  std::vector<absl::Status> reservations_;

  // The total size of the dedicated regions of live leases, without the
  // spillable ones, and the pages that those have mapped.
  alignas(64) uint64_t own_region_bytes_ = 0;
  uint64_t spillable_bytes_ = 0;
  // The size of each live dedicated region, by address.
  std::map<uint64_t, uint64_t> own_regions_;
  // Dedicated regions that were released, for the next job to free.
  std::vector<std::unique_ptr<Region>> retired_;
  uint64_t retired_bytes_ = 0;
  // The most that the driver could give this pool, as of the last job: the
  // pool's reserved bytes, plus the driver's free bytes, less the headroom.
  uint64_t ceiling_bytes_ = MemorySource::kUnlimited;
  uint64_t headroom_bytes_ = 0;
  bool shared_ = false;
  MemoryStats stats_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_POOL_H_
