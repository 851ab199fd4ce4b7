// Export and import of pages. The descriptor is a memfd that holds the bytes
// and then a trailer, so it works in any process that loads the fake.

#ifndef BERTH_TESTS_FAKE_CUDA_SHARING_H_
#define BERTH_TESTS_FAKE_CUDA_SHARING_H_

#include <cuda.h>

#include <memory>

#include "fake_cuda/state.h"

namespace fake_cuda::internal {

CUresult CheckHandleType(const Config& config, CUmemAllocationHandleType type);

// Backs the pages with a memfd, keeping their bytes and their shadow address.
// No operation may be using them.
CUresult MoveToFile(State& state, const std::shared_ptr<Pages>& pages);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_SHARING_H_
