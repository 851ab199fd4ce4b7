#ifndef BERTH_MEMORY_SPILL_LOCATION_H_
#define BERTH_MEMORY_SPILL_LOCATION_H_

#include <cstddef>
#include <cstdint>
#include <limits>

#include "core/block.h"

namespace berth::internal {

// Where some contiguous bytes are stored, as one end of a copy.
struct Location {
  // Null for zeros, which are stored nowhere.
  Block* block = nullptr;
  std::byte* data = nullptr;
  uint64_t bytes = std::numeric_limits<uint64_t>::max();
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SPILL_LOCATION_H_
