#ifndef BERTH_MEMORY_SLAB_HEAP_H_
#define BERTH_MEMORY_SLAB_HEAP_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "memory/heap.h"

namespace berth::internal {

// A heap of cudaMalloc-style slabs, for drivers without virtual memory. No
// buffer spans two slabs, and one live buffer keeps its whole slab allocated.
class SlabHeap final : public Heap {
 public:
  SlabHeap(std::shared_ptr<MemorySource> source, uint64_t capacity);

  uint64_t unit_bytes() const override { return source_->granule(); }
  uint64_t reserved_bytes() const override { return reserved_bytes_; }
  uint64_t idle_bytes() const override { return idle_bytes_; }
  uint64_t segments() const override { return slabs_.size(); }
  uint64_t LargestFreeRange() const override;
  bool Contains(uint64_t address) const override;

  std::optional<Range> TryAllocate(uint64_t bytes, uint64_t alignment) override;
  std::unique_ptr<Growth> Grow(uint64_t bytes, uint64_t alignment,
                               uint64_t room) override;
  void Free(const Range& range) override;
  Task Evict(uint64_t bytes) override;

 private:
  class SlabGrowth;

  struct Slab {
    std::unique_ptr<Region> region;
    RangeAllocator::Id id = 0;
    uint64_t users = 0;
  };

  void Add(std::unique_ptr<Region> region);
  Slab& SlabOf(const Range& range);
  void Use(Slab& slab);

  const std::shared_ptr<MemorySource> source_;
  const uint64_t slab_bytes_;
  RangeAllocator ranges_;
  // Keyed by start address.
  std::map<uint64_t, Slab> slabs_;
  uint64_t reserved_bytes_ = 0;
  uint64_t idle_bytes_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SLAB_HEAP_H_
