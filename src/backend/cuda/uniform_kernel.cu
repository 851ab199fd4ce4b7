#include <cstdint>

#include "backend/cuda/uniform_kernel_body.h"

namespace berth::internal::cuda {

extern "C" __global__ void berth_fill_uniform(UniformJob job) {
  FillUniform(job, uint64_t{blockIdx.x} * blockDim.x + threadIdx.x,
              uint64_t{gridDim.x} * blockDim.x);
}

}  // namespace berth::internal::cuda
