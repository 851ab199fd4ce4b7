#include <cuda_runtime.h>

#include <map>
#include <mutex>

#include "collatz.h"

namespace {

constexpr unsigned kBlockThreads = 256;

__global__ void CollatzKernel(uint32_t* numbers, size_t count) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) numbers[i] = CollatzSteps(numbers[i]);
}

// Gives the stream for GPU `ordinal`, which must be the current device.
cudaError_t StreamOf(int ordinal, cudaStream_t* stream) {
  static std::mutex mutex;
  static std::map<int, cudaStream_t> streams;
  const std::lock_guard lock(mutex);
  cudaError_t error = cudaSuccess;
  if (streams[ordinal] == nullptr) {
    error = cudaStreamCreateWithFlags(&streams[ordinal], cudaStreamNonBlocking);
  }
  *stream = streams[ordinal];
  return error;
}

}  // namespace

absl::StatusOr<berth::StreamView> LaunchCollatz(int ordinal,
                                                std::span<uint32_t> numbers) {
  cudaStream_t stream = nullptr;
  // An actor moves between threads, so it sets the device every time.
  cudaError_t error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) error = StreamOf(ordinal, &stream);
  if (error == cudaSuccess) {
    const auto blocks = static_cast<unsigned>(numbers.size() / kBlockThreads);
    CollatzKernel<<<blocks + 1, kBlockThreads, 0, stream>>>(numbers.data(),
                                                            numbers.size());
    error = cudaGetLastError();
  }
  if (error == cudaSuccess) return berth::StreamView(stream);
  return absl::InternalError(cudaGetErrorString(error));
}
