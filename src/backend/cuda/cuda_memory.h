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
  // Yes, until such a page fails where a plain one works.
  kUntested,
};

// The memory of the GPU of `context`. Its pages are opened to `peers`, and one
// that the driver refuses is removed from them.
absl::StatusOr<std::shared_ptr<MemorySource>> MakePagedDeviceMemory(
    std::shared_ptr<const Context> context, std::shared_ptr<PeerGrants> peers,
    RdmaPages rdma);
// The same without any virtual memory call.
std::shared_ptr<MemorySource> MakeSlabDeviceMemory(
    std::shared_ptr<const Context> context);

// The size of the driver's host pages on a NUMA node.
absl::StatusOr<uint64_t> HostPageGranule(const Context& context, int numa_node);

struct PinnedMemorySetup {
  int numa_node = -1;
  // The ordinals of the GPUs that pages are opened to.
  std::vector<int> users = {};
  // From HostPageGranule, or 0 for slabs, which hold up every thread's copies
  // while they are pinned or released.
  uint64_t page_bytes = 0;
  // Otherwise slabs come from cuMemHostAlloc, which takes no NUMA node.
  bool register_slabs = false;
};

std::shared_ptr<MemorySource> MakePinnedMemory(
    std::shared_ptr<const Context> context, const PinnedMemorySetup& setup);

// As Processor::Pin.
absl::StatusOr<std::unique_ptr<Region>> RegisterHostRange(
    std::shared_ptr<const Context> context, std::span<const std::byte> range,
    bool read_only);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_MEMORY_H_
