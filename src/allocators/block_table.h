#ifndef BERTH_ALLOCATORS_BLOCK_TABLE_H_
#define BERTH_ALLOCATORS_BLOCK_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "memory/range_allocator.h"

namespace berth::internal {

// A SlabCache's blocks by address: a hash table with linear probing. Unlike
// absl::flat_hash_map, this table finds a block with one load, and moves blocks
// only in Rebuild, so that blocks can point at each other. Not thread-safe.
class BlockTable {
 public:
  // A range of a slab that is either allocated (live) or on a free list.
  struct Block {
    uintptr_t address = kEmpty;
    // The requested size, rounded up to 256. 0 while the block is not live.
    uint64_t live_bytes = 0;
    Block* next_cached = nullptr;
    RangeAllocator::Id range = 0;
    uint32_t size_class = 0;

    bool exists() const { return address > kErased; }
  };

  BlockTable() { Rebuild(); }

  // Null unless a live block begins at `address`.
  Block* FindLive(uintptr_t address) {
    for (size_t slot = SlotOf(address);; slot = (slot + 1) & mask_) {
      Block& block = slots_[slot];
      if (block.address == address) [[likely]] {
        return block.live_bytes != 0 ? &block : nullptr;
      }
      if (block.address == kEmpty) return nullptr;
    }
  }

  // `block.address` must be new to the table, and is_crowded() must be false.
  void Insert(const Block& block);
  void Erase(Block& block);

  bool is_crowded() const { return used_slots_ * 2 >= slots_.size(); }
  // Resizes the table for more blocks. Invalidates all pointers to blocks.
  void Rebuild();

  std::span<Block> slots() { return slots_; }

 private:
  // Sentinel addresses that mark an empty slot and a tombstone.
  static constexpr uintptr_t kEmpty = 0;
  static constexpr uintptr_t kErased = 1;

  size_t SlotOf(uintptr_t address) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return address / RangeAllocator::kQuantum * kGoldenRatio >> shift_;
  }

  std::vector<Block> slots_;
  size_t mask_ = 0;
  uint32_t shift_ = 0;
  // The slots that hold a block, or a tombstone (kErased).
  uint32_t used_slots_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_ALLOCATORS_BLOCK_TABLE_H_
