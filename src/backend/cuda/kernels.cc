#include "backend/cuda/kernels.h"

#include "backend/cuda/copy_kernel_body.h"
#include "backend/cuda/uniform_kernel_body.h"
#include "copy_kernel_image.h"
#include "core/status_macros.h"
#include "uniform_kernel_image.h"

namespace berth::internal::cuda {
namespace {

absl::StatusOr<CUfunction> LoadKernel(const Context& context, const void* image,
                                      const char* name) {
  const ContextScope scope(context);
  const DriverApi& api = context.api();
  CUmodule module = nullptr;
  BERTH_RETURN_IF_ERROR(
      api.Check(api.cuModuleLoadData(&module, image), "cuModuleLoadData"));
  CUfunction function = nullptr;
  BERTH_RETURN_IF_ERROR(api.Check(
      api.cuModuleGetFunction(&function, module, name), "cuModuleGetFunction"));
  return function;
}

}  // namespace

absl::StatusOr<CUfunction> LoadCopyKernel(const Context& context) {
  return LoadKernel(context, kCopyKernelImage, kCopyKernelName);
}

absl::StatusOr<CUfunction> LoadUniformKernel(const Context& context) {
  return LoadKernel(context, kUniformKernelImage, kUniformKernelName);
}

}  // namespace berth::internal::cuda
