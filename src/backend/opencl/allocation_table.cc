#include "backend/opencl/allocation_table.h"

#include <algorithm>
#include <iterator>

namespace berth::internal::opencl {

void AllocationTable::Add(Allocation allocation) {
  const std::lock_guard lock(mutex_);
  by_start_[allocation.extent.begin] = allocation;
}

void AllocationTable::Remove(const void* start) {
  const std::lock_guard lock(mutex_);
  by_start_.erase(AddressOf(start));
}

std::optional<AllocationTable::Allocation> AllocationTable::Find(
    const void* pointer) const {
  const std::lock_guard lock(mutex_);
  const Allocation* const found = FindLocked(AddressOf(pointer));
  return found == nullptr ? std::nullopt : std::optional(*found);
}

std::optional<std::vector<void*>> AllocationTable::AllocationsOf(
    std::span<const Piece> pieces) const {
  std::vector<void*> starts;
  // Neighbouring pieces are mostly in the same allocation, which is `last`.
  const auto add = [&](const std::byte* pointer, Extent& last) {
    if (last.Covers(Extent::Of(pointer, 1))) return true;
    const Allocation* const found = FindLocked(AddressOf(pointer));
    if (found == nullptr) return false;
    last = found->extent;
    starts.push_back(reinterpret_cast<void*>(last.begin));
    return true;
  };
  Extent last_to;
  Extent last_from;
  const std::lock_guard lock(mutex_);
  for (const Piece& piece : pieces) {
    if (!add(piece.to, last_to) || !add(piece.from, last_from))
      return std::nullopt;
  }
  std::ranges::sort(starts);
  starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
  return starts;
}

const AllocationTable::Allocation* AllocationTable::FindLocked(
    uintptr_t address) const {
  const auto above = by_start_.upper_bound(address);
  if (above == by_start_.begin()) return nullptr;
  const Allocation& below = std::prev(above)->second;
  return address < below.extent.end ? &below : nullptr;
}

}  // namespace berth::internal::opencl
