#include "memory/heap.h"

#include <utility>

#include "memory/paged_heap.h"
#include "memory/slab_heap.h"

namespace berth::internal {

absl::StatusOr<std::unique_ptr<Heap>> Heap::Create(
    std::shared_ptr<MemorySource> source, uint64_t capacity) {
  absl::Status reserved;
  if (source->has_virtual_memory()) {
    auto paged = PagedHeap::Create(*source, capacity);
    if (paged.ok() || absl::IsDataLoss(paged.status())) return paged;
    reserved = paged.status();
  }
  std::unique_ptr<Heap> slabs =
      std::make_unique<SlabHeap>(std::move(source), capacity);
  slabs->reservation_status_ = std::move(reserved);
  return slabs;
}

}  // namespace berth::internal
