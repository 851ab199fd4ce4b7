#ifndef BERTH_BACKEND_CUDA_CUDA_MEMORY_H_
#define BERTH_BACKEND_CUDA_CUDA_MEMORY_H_

#include <memory>
#include <vector>

#include "backend/cuda/context.h"
#include "backend/memory_source.h"

namespace berth::internal::cuda {

// The memory of the GPU of `context`. Its pages are opened to `users`, the
// ordinals of the GPUs that may reach them, itself included.
std::shared_ptr<MemorySource> MakeDeviceMemory(
    std::shared_ptr<const Context> context, const std::vector<int>& users);

// Pinned memory on that GPU's NUMA node, opened to `users` likewise. Without
// `virtual_memory` it is registered slabs, which hold up every thread's copies
// while they are pinned or released.
std::shared_ptr<MemorySource> MakePinnedMemory(
    std::shared_ptr<const Context> context, const std::vector<int>& users,
    int numa_node, bool virtual_memory);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_MEMORY_H_
