#include "allocators/block_table.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace berth::internal {

void BlockTable::Insert(const Block& block) {
  size_t slot = SlotOf(block.address);
  while (slots_[slot].exists()) slot = (slot + 1) & mask_;
  if (slots_[slot].address == kEmpty) ++used_slots_;
  slots_[slot] = block;
}

void BlockTable::Erase(Block& block) {
  block = {.address = kErased};
  // Tombstones only keep a search going. If the next slot is empty the search
  // ends there anyway, so the tombstones just before that slot can be cleared.
  size_t slot = &block - slots_.data();
  if (slots_[(slot + 1) & mask_].address != kEmpty) return;
  for (; slots_[slot].address == kErased; slot = (slot - 1) & mask_) {
    slots_[slot].address = kEmpty;
    --used_slots_;
  }
}

void BlockTable::Rebuild() {
  constexpr size_t kFewestSlots = 8;
  constexpr size_t kSlotsPerBlock = 4;
  const size_t blocks = std::ranges::count_if(slots_, &Block::exists);
  const size_t size =
      std::bit_ceil(std::max(kFewestSlots, blocks * kSlotsPerBlock));
  const std::vector<Block> old =
      std::exchange(slots_, std::vector<Block>(size));
  mask_ = size - 1;
  shift_ = std::countl_zero(uint64_t{mask_});
  used_slots_ = 0;
  for (const Block& block : old) {
    if (block.exists()) Insert(block);
  }
}

}  // namespace berth::internal
