#include "service/shelf.h"

#include <utility>

#include "core/copy_check.h"

namespace berth::internal {

void Shelf::AddSlab(View slab) {
  leased_bytes_ += slab.bytes();
  const RangeAllocator::Id region =
      ranges_.AddRegion(AddressOf(slab.data()), slab.bytes());
  slabs_.push_back({std::move(slab), region});
}

std::vector<View> Shelf::TakeIdleSlabs() {
  std::vector<View> idle;
  std::erase_if(slabs_, [&](const Slab& slab) {
    if (!ranges_.IsUnused(slab.region)) return false;
    ranges_.RemoveRegion(slab.region);
    leased_bytes_ -= slab.memory.bytes();
    idle.push_back(slab.memory);
    return true;
  });
  return idle;
}

std::vector<View> Shelf::slabs() const {
  std::vector<View> all;
  all.reserve(slabs_.size());
  for (const Slab& slab : slabs_) all.push_back(slab.memory);
  return all;
}

void* Shelf::Allocate(size_t bytes, size_t alignment) {
  const std::optional<RangeAllocator::Range> range =
      ranges_.Allocate(bytes, alignment);
  if (!range) return nullptr;
  auto* const pointer = reinterpret_cast<void*>(range->address);
  live_.emplace(pointer, range->id);
  allocated_bytes_ += range->bytes;
  return pointer;
}

bool Shelf::Free(void* pointer) {
  const std::optional<RangeAllocator::Id> range = Retire(pointer);
  if (range) ranges_.Free(*range);
  return range.has_value();
}

bool Shelf::FreeAfter(void* pointer, std::unique_ptr<Fence> fence) {
  const std::optional<RangeAllocator::Id> range = Retire(pointer);
  if (range) pending_.push_back({*range, std::move(fence)});
  return range.has_value();
}

void Shelf::FreeAll() {
  for (const auto& [pointer, range] : live_) ranges_.Free(range);
  live_.clear();
  allocated_bytes_ = 0;
}

bool Shelf::Collect() {
  std::erase_if(pending_, [this](const Pending& pending) {
    // A stream that has failed will not use the memory either.
    if (!pending.fence->Passed().value_or(true)) return false;
    ranges_.Free(pending.range);
    return true;
  });
  return !pending_.empty();
}

inline std::optional<RangeAllocator::Id> Shelf::Retire(void* pointer) {
  const auto found = live_.find(pointer);
  if (found == live_.end()) return std::nullopt;
  const RangeAllocator::Id range = found->second;
  live_.erase(found);
  allocated_bytes_ -= ranges_.BytesOf(range);
  return range;
}

}  // namespace berth::internal
