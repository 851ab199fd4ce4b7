#ifndef BERTH_MEMORY_POOL_H_
#define BERTH_MEMORY_POOL_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "berth/options.h"
#include "berth/placement.h"
#include "berth/stats.h"
#include "memory/gauges.h"
#include "memory/heap.h"
#include "memory/tenant_history.h"

namespace berth::internal {

// What a request needs of a pool.
struct AllocationSpec {
  uint64_t bytes = 0;
  uint64_t alignment = RangeAllocator::kQuantum;
  AllocationKind kind = AllocationKind::kPooled;
  // Which of the pool's sources.
  size_t source = 0;
  // Only book `bytes`, which may then be kWholeDevice.
  bool booking = false;
  // What must be left over. The pool's owner sees to that.
  uint64_t spare_bytes = 0;

  bool is_whole() const { return booking && bytes == kWholeDevice; }
};

// Memory granted by a pool, to be given back to it.
struct Lease {
  std::byte* data = nullptr;
  uint64_t requested_bytes = 0;
  // What it takes up.
  uint64_t bytes = 0;
  size_t source = 0;
  RangeAllocator::Id id = 0;
  // Set unless it is kPooled.
  std::unique_ptr<Region> own_region = nullptr;
  // Then `requested_bytes` are booked, and it takes up nothing.
  bool booking = false;

  // The buffer, with the padding that follows it in a heap.
  std::span<std::byte> memory() const {
    if (booking) return {};
    return {data, own_region == nullptr ? bytes : requested_bytes};
  }
};

// All the memory under one cap: a device's, or the pinned memory of every NUMA
// node. Whatever can block is handed out as a Job, one at a time. Not
// thread-safe, and has no clock or thread of its own.
class Pool {
 public:
  // Gives back what the pool let go of, gets what it needs, and reads how much
  // the driver has left.
  class Job {
   public:
    // Blocks. The pool may be used meanwhile.
    void Run();

    // After Run: records in `history` the memory that it got from the source.
    void RecordNewMemory(TenantHistory& history) const;

   private:
    friend class Pool;

    absl::Status Acquire();

    MemorySource* source_ = nullptr;
    std::vector<Task> releases_;
    std::optional<AllocationSpec> spec_;
    uint64_t new_bytes_ = 0;
    uint64_t headroom_bytes_ = 0;
    std::unique_ptr<Heap::Growth> growth_;
    std::unique_ptr<Region> own_region_;
    absl::Status status_;
    absl::StatusOr<uint64_t> driver_free_bytes_;
  };

  static constexpr uint64_t kMaxCapacity = uint64_t{1} << 44;

  // Blocks. `headroom` comes off `capacity`, and off what the driver has. The
  // rest is rounded down to whole pages.
  static absl::StatusOr<Pool> Create(
      std::vector<std::shared_ptr<MemorySource>> sources, uint64_t capacity,
      uint64_t headroom = 0);

  // Fills the cache, in equal parts from each source. Blocks.
  absl::Status Prefill(uint64_t bytes);

  // From the cache, if that can be done.
  std::optional<Lease> TryAllocate(const AllocationSpec& spec);
  void Free(Lease lease);

  // Nothing, and no change, if there is no room.
  std::optional<Job> PlanAllocation(const AllocationSpec& spec);
  // Gives back the whole cache.
  Job PlanTrim();
  // Only what every job does.
  Job PlanUpkeep();
  // Whether freed memory is waiting for a job to give it back.
  bool needs_upkeep() const { return !retired_.empty(); }

  // Takes a job that has run. The lease is empty unless it was an allocation.
  absl::StatusOr<Lease> Finish(Job job);

  // Counts a refusal, and says why there is no room.
  absl::Status Refuse(const AllocationSpec& spec);

  // These four read only what never changes, so they are thread-safe.
  const absl::Status& reservation_status(size_t source) const {
    return heaps_[source]->reservation_status();
  }
  uint64_t capacity_bytes() const { return capacity_bytes_; }
  bool CouldEverFit(const AllocationSpec& spec) const;
  // With the padding that its kind and alignment bring. `spec` is for a whole
  // device, or at most kMaxCapacity.
  uint64_t BytesTakenBy(const AllocationSpec& spec) const;

  // The capacity, less what is booked or what the driver was last seen not to
  // have, whichever is more: a job that has booked memory goes on to take it.
  uint64_t limit_bytes() const {
    return LimitFor(stats_.booked_bytes, ceiling_bytes_);
  }
  // The same from figures that were read earlier. Thread-safe.
  uint64_t LimitFor(uint64_t booked_bytes, uint64_t ceiling_bytes) const;
  uint64_t ceiling_bytes() const { return ceiling_bytes_; }
  bool limited_by_driver() const {
    return ceiling_bytes_ < capacity_bytes() - stats_.booked_bytes;
  }
  // Whether there is a driver whose memory others can take.
  bool shared() const { return shared_; }
  bool has_cache() const { return IdleBytes() != 0; }
  // Without the free bytes and the largest free range.
  const MemoryStats& stats() const { return stats_; }
  void ResetStats(Reset reset) { Apply(reset, stats_); }
  uint64_t LargestFreeRange() const;
  // Whether the address is in memory that the pool has from its sources.
  bool Contains(uint64_t address) const;

 private:
  Pool() = default;

  std::optional<Job> PlanBooking(AllocationSpec spec, uint64_t room);
  uint64_t ReservedBytes() const;
  uint64_t IdleBytes() const;
  // Adds to `job` the eviction of this many bytes of cache.
  void Evict(uint64_t bytes, Job& job);
  Lease Grant(const AllocationSpec& spec, const Heap::Range& range);
  void Count(const Lease& lease);
  void CountReserved();

  // Constant once it is created. Callers' threads read them, so they have a
  // cache line to themselves.
  uint64_t capacity_bytes_ = 0;
  std::vector<std::shared_ptr<MemorySource>> sources_;
  std::vector<std::unique_ptr<Heap>> heaps_;

  // In live leases that have regions of their own.
  alignas(64) uint64_t own_region_bytes_ = 0;
  // Their sizes, by address.
  std::map<uint64_t, uint64_t> own_regions_;
  // Such regions, once freed.
  std::vector<std::unique_ptr<Region>> retired_;
  // What the pool had, plus what the driver could spare, after the last job.
  uint64_t ceiling_bytes_ = MemorySource::kUnlimited;
  uint64_t headroom_bytes_ = 0;
  bool shared_ = false;
  MemoryStats stats_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_POOL_H_
