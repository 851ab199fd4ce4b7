#include "allocators/slab_cache.h"

#include <optional>

namespace berth::internal {

void SlabCache::AddSlab(View slab) {
  leased_bytes_ += slab.bytes();
  const RangeAllocator::Id region =
      ranges_->AddRegion(AddressOf(slab.data()), slab.bytes());
  slabs_.push_back({std::move(slab), region});
}

std::vector<View> SlabCache::TakeIdleSlabs() {
  EmptyCache();
  std::vector<View> idle;
  std::erase_if(slabs_, [&](const Slab& slab) {
    if (!ranges_->IsUnused(slab.region)) return false;
    ranges_->RemoveRegion(slab.region);
    leased_bytes_ -= slab.memory.bytes();
    idle.push_back(slab.memory);
    return true;
  });
  return idle;
}

std::vector<View> SlabCache::slabs() const {
  std::vector<View> all;
  all.reserve(slabs_.size());
  for (const Slab& slab : slabs_) all.push_back(slab.memory);
  return all;
}

void* SlabCache::AllocateUncached(size_t bytes, size_t alignment) {
  void* pointer = nullptr;
  const SizeClass exact = {kNoClass, bytes};
  const SizeClass size =
      uses_cache_ && bytes <= kLargestCached ? ClassOf(bytes) : exact;
  const auto carve = [&] {
    pointer = Carve(bytes, alignment, size);
    return pointer != nullptr;
  };
  if (carve() || (EmptyCache() && carve())) return pointer;
  pending_.Collect(*ranges_, carve);
  if (pointer != nullptr || size.index == kNoClass) return pointer;
  return Carve(bytes, alignment, exact);
}

void SlabCache::FreeAfter(void* pointer, PendingFrees::StreamId stream,
                          std::unique_ptr<Fence> fence) {
  if (fence == nullptr) {
    Free(pointer);
    return;
  }
  Block& block = *blocks_.FindLive(AddressOf(pointer));
  allocated_bytes_ -= block.live_bytes;
  pending_.Add(stream, std::move(fence), block.range);
  blocks_.Erase(block);
}

void SlabCache::FreeAll() {
  for (Block& block : blocks_.slots()) {
    if (block.exists()) Release(block);
  }
  cache_ = {};
  allocated_bytes_ = 0;
}

bool SlabCache::Collect() {
  pending_.Collect(*ranges_, [] { return false; });
  return !pending_.empty();
}

void* SlabCache::Carve(size_t bytes, size_t alignment, SizeClass size) {
  const std::optional<RangeAllocator::Range> range =
      ranges_->Allocate(size.bytes, alignment);
  if (!range) return nullptr;
  if (blocks_.is_crowded()) {
    blocks_.Rebuild();
    cache_ = {};
    for (Block& block : blocks_.slots()) {
      if (block.exists() && block.live_bytes == 0) Cache(block);
    }
  }
  const uint64_t live_bytes = RoundUp(bytes, kQuantum);
  blocks_.Insert({.address = range->address,
                  .live_bytes = live_bytes,
                  .range = range->id,
                  .size_class = size.index});
  allocated_bytes_ += live_bytes;
  return reinterpret_cast<void*>(range->address);
}

void SlabCache::Release(Block& block) {
  ranges_->Free(block.range);
  blocks_.Erase(block);
}

bool SlabCache::EmptyCache() {
  bool any = false;
  for (Block*& first : cache_) {
    while (first != nullptr) {
      Release(*std::exchange(first, first->next_cached));
      any = true;
    }
  }
  return any;
}

}  // namespace berth::internal
