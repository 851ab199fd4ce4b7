#include <cstdint>

#include "backend/cuda/copy_kernel_body.h"

namespace berth::internal::cuda {

// The launch bounds keep a block to half of an SM's registers, so that it is
// scheduled sooner on a busy GPU.
extern "C" __global__ void __launch_bounds__(kKernelThreads, 2)
    berth_copy_tiles(const Tile* tiles, uint32_t count) {
  CopyTiles(tiles, count, blockIdx.x * blockDim.x + threadIdx.x,
            gridDim.x * blockDim.x);
}

}  // namespace berth::internal::cuda
