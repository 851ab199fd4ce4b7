#ifndef BERTH_ALLOCATORS_SLAB_CACHE_H_
#define BERTH_ALLOCATORS_SLAB_CACHE_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "allocators/block_table.h"
#include "allocators/pending_frees.h"
#include "backend/backend.h"
#include "berth/internal/view.h"
#include "core/copy_check.h"
#include "core/size.h"
#include "memory/range_allocator.h"

namespace berth::internal {

// Suballocates an arena's slabs for one stream. Memory that is freed on that
// stream can be reused at once, because the stream orders the two uses. Not
// thread-safe.
//
// Small requests are rounded up to a size class, and freed blocks are cached in
// a free list per class, which avoids splitting and merging ranges. The free
// lists are flushed before a request fails.
class SlabCache {
 public:
  void AddSlab(View slab);
  // Removes and returns the slabs with nothing in them.
  std::vector<View> TakeIdleSlabs();
  std::vector<View> slabs() const;
  bool empty() const { return slabs_.empty(); }

  // If `use` is false, new blocks are not rounded up to a size class or cached.
  void UseCache(bool use) { uses_cache_ = use; }

  // Returns null if there is no room. `bytes` must not be 0.
  void* Allocate(size_t bytes, size_t alignment);

  bool Owns(void* pointer) {
    return blocks_.FindLive(AddressOf(pointer)) != nullptr;
  }
  // Returns false if `pointer` is not a live allocation of this cache.
  bool Free(void* pointer);
  // Frees a live `pointer` once `fence` has completed, or now if it is null.
  // Calls for one stream must be in the order that their fences were recorded.
  void FreeAfter(void* pointer, PendingFrees::StreamId stream,
                 std::unique_ptr<Fence> fence);
  void FreeAll();

  // Completes the FreeAfter calls whose fences have passed, and returns whether
  // any others are left.
  bool Collect();
  const PendingFrees& pending() const { return pending_; }

  uint64_t allocated_bytes() const { return allocated_bytes_; }
  uint64_t leased_bytes() const { return leased_bytes_; }

 private:
  using Block = BlockTable::Block;

  static constexpr uint64_t kQuantum = RangeAllocator::kQuantum;
  static constexpr uint64_t kLargestCached = kMiB;
  static constexpr uint32_t kClasses = 80;
  static constexpr uint32_t kNoClass = kClasses;

  struct SizeClass {
    uint32_t index;
    uint64_t bytes;
  };
  struct Slab {
    View memory;
    RangeAllocator::Id region;
  };

  // One size class per 256 bytes up to 4 KiB, and then eight per doubling.
  static constexpr SizeClass ClassOf(uint64_t bytes) {
    const auto quanta = static_cast<uint32_t>((bytes - 1) / kQuantum);
    const uint32_t shift = std::bit_width(quanta | 15) - 4;
    const uint32_t steps = quanta >> shift;
    return {shift * 8 + steps, (steps + 1) * kQuantum << shift};
  }

  void* AllocateUncached(size_t bytes, size_t alignment);
  // Makes a new block of `size` from the range allocator, or returns null.
  void* Carve(size_t bytes, size_t alignment, SizeClass size);
  void Cache(Block& block) {
    block.next_cached = std::exchange(cache_[block.size_class], &block);
  }
  // Gives a block's range back to the range allocator.
  void Release(Block& block);
  // Releases every cached block, and returns whether there were any.
  bool EmptyCache();

  uint64_t allocated_bytes_ = 0;
  BlockTable blocks_;
  // The head of each size class's free list: the block that was freed last.
  std::array<Block*, kClasses> cache_ = {};
  bool uses_cache_ = true;
  uint64_t leased_bytes_ = 0;
  std::vector<Slab> slabs_;
  PendingFrees pending_;
  // On the heap, as the allocator takes 9 KiB and cache hits never touch it.
  const std::unique_ptr<RangeAllocator> ranges_ =
      std::make_unique<RangeAllocator>();
};

inline void* SlabCache::Allocate(size_t bytes, size_t alignment) {
  static_assert(ClassOf(kLargestCached).index == kClasses - 1);
  if (bytes > kLargestCached) return AllocateUncached(bytes, alignment);
  Block*& first = cache_[ClassOf(bytes).index];
  if (first == nullptr || (first->address & (alignment - 1)) != 0) {
    return AllocateUncached(bytes, alignment);
  }
  Block& block = *std::exchange(first, first->next_cached);
  block.live_bytes = RoundUp(bytes, kQuantum);
  allocated_bytes_ += block.live_bytes;
  return reinterpret_cast<void*>(block.address);
}

inline bool SlabCache::Free(void* pointer) {
  Block* const block = blocks_.FindLive(AddressOf(pointer));
  if (block == nullptr) return false;
  allocated_bytes_ -= std::exchange(block->live_bytes, 0);
  block->size_class == kNoClass ? Release(*block) : Cache(*block);
  return true;
}

}  // namespace berth::internal

#endif  // BERTH_ALLOCATORS_SLAB_CACHE_H_
