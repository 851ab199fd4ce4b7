#include <cuda_runtime.h>

#include "score.h"

namespace {

constexpr unsigned kBlocks = 128;
constexpr unsigned kBlockThreads = 256;

__global__ void ScoreKernel(Weights weights, uint64_t prompt, uint64_t* total) {
  const uint64_t part =
      Score(weights, prompt, size_t{blockIdx.x} * blockDim.x + threadIdx.x,
            size_t{gridDim.x} * blockDim.x);
  atomicAdd(reinterpret_cast<unsigned long long*>(total), part);
}

}  // namespace

absl::Status LaunchScore(int ordinal, void* stream, Weights weights,
                         uint64_t prompt, uint64_t* total) {
  cudaError_t error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) {
    ScoreKernel<<<kBlocks, kBlockThreads, 0,
                  static_cast<cudaStream_t>(stream)>>>(weights, prompt, total);
    error = cudaGetLastError();
  }
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(cudaGetErrorString(error));
}
