#ifndef BERTH_BACKEND_CUDA_CUDA_MEMORY_H_
#define BERTH_BACKEND_CUDA_CUDA_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/peer_grants.h"

namespace berth::internal::cuda {

// Whether device pages are created so that a network card can reach them.
enum class RdmaPages : uint8_t {
  kNo,
  kYes,
  // The GPU was too full to test RDMA pages at startup. Acts as kYes until the
  // driver refuses an RDMA page but accepts a plain one, and then as kNo.
  kUntested,
};

// Device memory from the virtual memory API. `peers` get access to each page,
// and a peer that the driver refuses is removed from `peers`.
absl::StatusOr<std::shared_ptr<MemorySource>> MakePagedDeviceMemory(
    std::shared_ptr<const Context> context, std::shared_ptr<PeerGrants> peers,
    RdmaPages rdma);
// Device memory from cuMemAlloc, for when the virtual memory API is off.
std::shared_ptr<MemorySource> MakeSlabDeviceMemory(
    std::shared_ptr<const Context> context);

// The size of the driver's host pages on a NUMA node.
absl::StatusOr<uint64_t> HostPageGranule(const Context& context, int numa_node);

struct PinnedMemorySetup {
  int numa_node = -1;
  // The ordinals of the GPUs that get access to the pages.
  std::vector<int> users = {};
  // The page size from HostPageGranule, or 0 to pin large blocks (slabs) and
  // map no pages. Pinning or freeing a slab blocks every thread's copies.
  uint64_t page_bytes = 0;
  // Use cuMemHostRegister, not cuMemHostAlloc, which cannot pick a NUMA node.
  bool register_slabs = false;
};

std::shared_ptr<MemorySource> MakePinnedMemory(
    std::shared_ptr<const Context> context, const PinnedMemorySetup& setup);

// Implements Processor::Pin.
absl::StatusOr<std::unique_ptr<Region>> RegisterHostRange(
    std::shared_ptr<const Context> context, std::span<const std::byte> range,
    bool read_only);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_MEMORY_H_
