// Primary contexts, and the stack of current contexts that each thread has.

#ifndef BERTH_TESTS_FAKE_CUDA_CONTEXTS_H_
#define BERTH_TESTS_FAKE_CUDA_CONTEXTS_H_

#include <cuda.h>

#include <optional>
#include <vector>

#include "fake_cuda/state.h"

namespace fake_cuda::internal {

CUcontext ContextOf(int gpu);
std::optional<int> GpuOf(const State& state, CUcontext context);

// Fails if the GPU's context is destroyed or has a sticky error.
CUresult CheckContext(const State& state, int gpu);

// The GPU of this thread's current context, even a destroyed or failed one.
std::optional<int> BoundGpu(const State& state);

// Sets `gpu` from this thread's current context. Fails unless that is usable.
CUresult CurrentGpu(const State& state, int& gpu);

// TOO_MANY_PEERS if connecting `gpu` to `others` would take any of them past
// Config::max_peers.
CUresult CheckPeerLimit(const State& state, int gpu,
                        const std::vector<int>& others);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_CONTEXTS_H_
