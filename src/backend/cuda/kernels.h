// Loads Berth's kernels, one module each. Loading waits for all running
// kernels, and unloading may too, so a module stays loaded as long as its
// context.

#ifndef BERTH_BACKEND_CUDA_KERNELS_H_
#define BERTH_BACKEND_CUDA_KERNELS_H_

#include "absl/status/statusor.h"
#include "backend/cuda/context.h"

namespace berth::internal::cuda {

absl::StatusOr<CUfunction> LoadCopyKernel(const Context& context);
absl::StatusOr<CUfunction> LoadUniformKernel(const Context& context);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_KERNELS_H_
