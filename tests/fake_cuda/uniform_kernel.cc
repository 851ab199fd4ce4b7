// Runs the uniform fill.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "backend/cuda/uniform_kernel_body.h"
#include "fake_cuda/kernels.h"
#include "fake_cuda/memory_accessor.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

using berth::internal::cuda::UniformJob;

// Runs the threads in a random order. A stride coprime to the count visits each
// once, without a list of what may be billions.
void RunShuffled(const UniformJob& job, uint64_t threads,
                 std::mt19937_64& random) {
  uint64_t stride = random() % threads;
  while (std::gcd(stride, threads) != 1) ++stride;
  uint64_t thread = random() % threads;
  for (uint64_t i = 0; i < threads; ++i) {
    berth::internal::cuda::FillUniform(job, thread, threads);
    thread = (thread + stride) % threads;
  }
}

// The kernel needs one contiguous range, so several spans go through a buffer.
void FillSpans(UniformJob job, const std::vector<Span>& spans, uint64_t threads,
               std::mt19937_64& random) {
  if (spans.size() == 1) {
    job.to = spans[0].shadow;
    RunShuffled(job, threads, random);
    return;
  }
  std::vector<std::byte> joined(UniformBytes(job), std::byte{kPoison});
  job.to = AddressOf(joined.data());
  RunShuffled(job, threads, random);
  const std::byte* next = joined.data();
  for (const Span& span : spans) {
    std::memcpy(PointerTo(span.shadow), next, span.bytes);
    next += span.bytes;
  }
}

CUresult RunUniform(State& state, FakeStream& stream, const UniformJob& job,
                    uint64_t threads) {
  const uint64_t bytes = UniformBytes(job);
  if (bytes == 0 || state.config.broken == Broken::kKernels)
    return CUDA_SUCCESS;
  MemoryAccessor accessor(state, stream.gpu, Engine::kKernel);
  const auto spans =
      accessor.Use({job.to, stream.gpu}, bytes, AccessMode::kWrite);
  if (!spans.has_value()) return CUDA_ERROR_ILLEGAL_ADDRESS;
  UniformJob one_value = job;
  one_value.count = 1;
  if (job.to % UniformBytes(one_value) != 0)
    return CUDA_ERROR_MISALIGNED_ADDRESS;
  {
    const Unlocked unlocked;
    FillSpans(job, *spans, threads, stream.random);
  }
  return accessor.Outcome();
}

}  // namespace

CUresult PrepareUniformKernel(const Grid& grid, void** arguments,
                              Operation& operation) {
  UniformJob job = {};
  std::memcpy(&job, arguments[0], sizeof(job));
  operation = {Operation::Kind::kKernel,
               [job, grid](State& state, FakeStream& stream) {
                 return RunUniform(state, stream, job, grid.threads());
               }};
  return CUDA_SUCCESS;
}

}  // namespace fake_cuda::internal
