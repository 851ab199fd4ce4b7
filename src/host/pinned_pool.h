// What is particular to the pool of pinned host memory: its size, its NUMA
// nodes, and allocating on the caller's thread.

#ifndef BERTH_HOST_PINNED_POOL_H_
#define BERTH_HOST_PINNED_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/registry.h"
#include "core/host_limits.h"
#include "memory/synchronized_pool.h"

namespace berth::internal {

// The pinned pool's capacity, given Options::max_pinned_bytes (0 for default).
// More than `limit` is refused, since pinning it would get the process killed.
absl::StatusOr<uint64_t> PinnedCap(uint64_t asked_bytes,
                                   const MemoryLimit& limit);

struct PinnedPool {
  // Has one memory source for each NUMA node that has a device.
  Pool pool;
  // For each device, the index of the source on its NUMA node.
  std::vector<size_t> source_near;
};

// `processors` and `backends` have an entry for each device.
absl::StatusOr<PinnedPool> MakePinnedPool(
    std::span<const std::shared_ptr<Processor>> processors,
    std::span<const RegisteredBackend* const> backends, uint64_t cap_bytes);

// Allocates from the pool's cache on the caller's thread, and zeroes bytes last
// used by a tenant other than `tenant` (may be null). Returns nullopt if the
// request must go to the pool's actor instead.
std::optional<Lease> TryAllocatePinned(SynchronizedPool& pool,
                                       const AllocationSpec& spec,
                                       const Tenant* tenant);

void ZeroPinned(std::span<const std::span<std::byte>> parts);

}  // namespace berth::internal

#endif  // BERTH_HOST_PINNED_POOL_H_
