// Berth's kernels, each in a module of its own. Loading one waits for every
// running kernel, and unloading may too, so they stay until the context goes.

#ifndef BERTH_BACKEND_CUDA_KERNELS_H_
#define BERTH_BACKEND_CUDA_KERNELS_H_

#include "absl/status/statusor.h"
#include "backend/cuda/context.h"

namespace berth::internal::cuda {

absl::StatusOr<CUfunction> LoadCopyKernel(const Context& context);
absl::StatusOr<CUfunction> LoadUniformKernel(const Context& context);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_KERNELS_H_
