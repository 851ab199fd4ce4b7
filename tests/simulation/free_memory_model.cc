#include "simulation/free_memory_model.h"

#include <algorithm>

#include "core/size.h"

namespace berth::simulation {

void FreeMemoryModel::Take(Pools pools, uint64_t bytes) {
  for (int pool = 0; pool <= kPinnedPool; ++pool) {
    if (pools[pool]) taken_[pool] += Cost(pool, bytes);
  }
}

void FreeMemoryModel::Release(Pools pools, uint64_t bytes) {
  for (int pool = 0; pool <= kPinnedPool; ++pool) {
    if (pools[pool]) released_[pool] += Cost(pool, bytes);
  }
}

void FreeMemoryModel::EndHold(Duration lingering) {
  --holds_;
  held_until_ = std::max(held_until_, machine_.world().now() + lingering);
}

bool FreeMemoryModel::HadRoom(const Mark& mark, Pools pools,
                              uint64_t bytes) const {
  if (holds_ != 0 || held_until_ >= mark.time || machine_.HasMetAny())
    return false;
  for (int pool = 0; pool <= kPinnedPool; ++pool) {
    if (!pools[pool] || open_since_[pool] >= mark.time) continue;
    const uint64_t others =
        taken_[pool] - mark.released[pool] - Cost(pool, bytes);
    if (others + bytes <= machine_.layout().device_bytes) return true;
  }
  return false;
}

uint64_t FreeMemoryModel::Cost(int pool, uint64_t bytes) const {
  const Machine::Layout& layout = machine_.layout();
  const bool paged = pool == kPinnedPool ? layout.pinned_virtual_memory
                                         : layout.virtual_memory;
  // With paging a buffer can straddle one extra page. Without, it can keep a
  // slab of any size alive.
  return paged ? internal::RoundUp(bytes, layout.page_bytes) + layout.page_bytes
               : layout.device_bytes;
}

}  // namespace berth::simulation
