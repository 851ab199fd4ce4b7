// Stream capture, and how it restricts what other code may do.

#ifndef BERTH_TESTS_FAKE_CUDA_CAPTURE_H_
#define BERTH_TESTS_FAKE_CUDA_CAPTURE_H_

#include <cuda.h>

#include "fake_cuda/state.h"

namespace fake_cuda::internal {

// For a call that is unsafe during capture: invalidates every capture that
// forbids it under this thread's capture mode, and fails if there is any.
CUresult CheckUnsafeCall(State& state);

// For a call that waits for or queries `stream`: if the stream is capturing,
// invalidates the capture and fails, in every capture mode.
CUresult CheckNotCapturing(FakeStream& stream);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_CAPTURE_H_
