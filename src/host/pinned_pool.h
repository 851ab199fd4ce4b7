// Sets up the service's pinned pool.

#ifndef BERTH_HOST_PINNED_POOL_H_
#define BERTH_HOST_PINNED_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "core/host_limits.h"
#include "memory/pool.h"

namespace berth::internal {

// The cap for Options::max_pinned_bytes, where 0 asks for the default. Pinning
// past the limit would get the process killed, so that is refused.
absl::StatusOr<uint64_t> PinnedCap(uint64_t asked_bytes,
                                   const MemoryLimit& limit);

struct PinnedPool {
  // With a source for each NUMA node that has a device.
  Pool pool;
  // For each device, the source nearest to it.
  std::vector<size_t> source_near;
};

// `processors` has an entry for each device.
absl::StatusOr<PinnedPool> MakePinnedPool(
    std::span<const std::shared_ptr<Processor>> processors, uint64_t cap_bytes);

}  // namespace berth::internal

#endif  // BERTH_HOST_PINNED_POOL_H_
