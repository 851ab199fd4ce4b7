#include "memory/heap.h"

#include <utility>

#include "memory/paged_heap.h"
#include "memory/slab_heap.h"

namespace berth::internal {

absl::StatusOr<std::unique_ptr<Heap>> Heap::Create(
    std::shared_ptr<MemorySource> source, uint64_t capacity) {
  if (source->has_virtual_memory()) return PagedHeap::Create(*source, capacity);
  return std::make_unique<SlabHeap>(std::move(source), capacity);
}

}  // namespace berth::internal
