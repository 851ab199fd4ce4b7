#include "host/pinned_pool.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {

absl::StatusOr<uint64_t> PinnedCap(uint64_t asked_bytes,
                                   const MemoryLimit& limit) {
  if (asked_bytes == 0) return limit.bytes / 4;
  BERTH_RETURN_IF_ERROR(limit.Check(asked_bytes));
  return asked_bytes;
}

absl::StatusOr<PinnedPool> MakePinnedPool(
    std::span<const std::shared_ptr<Processor>> processors,
    std::span<const RegisteredBackend* const> backends, uint64_t cap_bytes) {
  // A cpu device can use a GPU's pinned memory, and an OpenCL device can use
  // CUDA's, but not the other way round. So one back end supplies it all.
  const auto preference = [&](size_t device) {
    return std::pair(
        !processors[device]->properties().capabilities.host_addressable,
        backends[device]->identity.rank);
  };
  size_t supplier = 0;
  for (size_t device = 1; device < processors.size(); ++device) {
    if (preference(device) > preference(supplier)) supplier = device;
  }

  std::vector<std::shared_ptr<MemorySource>> sources;
  std::vector<size_t> source_near;
  absl::flat_hash_map<int, size_t> source_on_node;
  for (size_t device = 0; device < processors.size(); ++device) {
    Processor& owner =
        *processors[backends[device] == backends[supplier] ? device : supplier];
    const auto [entry, added] =
        source_on_node.emplace(owner.properties().numa_node, sources.size());
    if (added) sources.push_back(owner.pinned_memory());
    source_near.push_back(entry->second);
  }
  BERTH_ASSIGN_OR_RETURN(Pool pool,
                         Pool::Create(std::move(sources), cap_bytes));
  return PinnedPool{std::move(pool), std::move(source_near)};
}

std::optional<Lease> TryAllocatePinned(SynchronizedPool& pool,
                                       const AllocationSpec& spec,
                                       const Tenant* tenant) {
  // Larger buffers are zeroed on a worker, so as not to delay the caller.
  constexpr uint64_t kMostZeroedInline = 256 * kKiB;
  if (tenant != nullptr) pool.TrackTenants();
  if (spec.bytes >
      (pool.tracks_tenants() ? kMostZeroedInline : pool.capacity_bytes())) {
    return std::nullopt;
  }
  std::optional<Lease> lease = pool.TryAllocate(spec);
  if (lease) ZeroPinned(pool.ForeignParts(*lease, tenant));
  return lease;
}

void ZeroPinned(std::span<const std::span<std::byte>> parts) {
  for (const std::span<std::byte> part : parts)
    std::ranges::fill(part, std::byte{0});
}

}  // namespace berth::internal
