// Modules and launches. Every module holds all of the kernels in kernels.h.

#include <cuda.h>

#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "backend/cuda/copy_kernel_body.h"
#include "backend/cuda/uniform_kernel_body.h"
#include "fake_cuda/capture.h"
#include "fake_cuda/contexts.h"
#include "fake_cuda/kernels.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

namespace kernel = berth::internal::cuda;

constexpr uint32_t kFatbinMagic = 0xBA55ED50;
constexpr uint64_t kFatbinAlignment = 8;
constexpr uint64_t kMaxBlockThreads = 1024;

struct Kernel {
  std::string_view name;
  CUresult (*prepare)(const Grid& grid, void** arguments, Operation& operation);
};

// A CUfunction is its module's handle, plus one, plus its index here.
constexpr Kernel kKernels[] = {
    {kernel::kCopyKernelName, PrepareCopyKernel},
    {kernel::kUniformKernelName, PrepareUniformKernel},
};

CUresult CheckImage(const void* image) {
  if (image == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const bool valid =
      AddressOf(image) % kFatbinAlignment == 0 &&
      std::memcmp(image, &kFatbinMagic, sizeof(kFatbinMagic)) == 0;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

// A module is of use only in the context that loaded it.
CUresult CheckModule(const State& state, CUmodule module, int& gpu) {
  FAKE_CUDA_TRY(CurrentGpu(state, gpu));
  const auto found = state.module_gpus.find(module);
  return found != state.module_gpus.end() && found->second == gpu
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_HANDLE;
}

bool IsValidGrid(const Grid& grid) {
  return grid.threads() > 0 && grid.blocks <= INT32_MAX &&
         grid.block_threads <= kMaxBlockThreads;
}

}  // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return Call("cuModuleLoadData", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    FAKE_CUDA_TRY(CheckUnsafeCall(state));
    FAKE_CUDA_TRY(CheckImage(image));
    DrainKernels(state, gpu);
    FAKE_CUDA_TRY(CheckContext(state, gpu));
    FAKE_CUDA_TRY(Output(module, NewHandle<CUmodule>()));
    state.module_gpus[*module] = gpu;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule mod) {
  return Call("cuModuleUnload", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CheckModule(state, mod, gpu));
    state.module_gpus.erase(mod);
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction* func, CUmodule mod, const char* name) {
  return Call("cuModuleGetFunction", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CheckModule(state, mod, gpu));
    if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
    for (uint64_t i = 0; i < std::size(kKernels); ++i) {
      if (kKernels[i].name == name) {
        return Output(func,
                      reinterpret_cast<CUfunction>(AddressOf(mod) + 1 + i));
      }
    }
    return CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned int gridDimX,
                        unsigned int gridDimY, unsigned int gridDimZ,
                        unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int /*shared*/,
                        CUstream stream, void** params, void** extra) {
  return Call("cuLaunchKernel", [&](State& state) {
    const uint64_t index = (AddressOf(function) - 1) % kIdSpacing;
    if (index >= std::size(kKernels)) return CUDA_ERROR_INVALID_HANDLE;
    const auto module =
        reinterpret_cast<CUmodule>(AddressOf(function) - 1 - index);
    int gpu = 0;
    FAKE_CUDA_TRY(CheckModule(state, module, gpu));
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    if (found->gpu != gpu) return CUDA_ERROR_INVALID_HANDLE;
    const Grid grid = {gridDimX, blockDimX};
    if (!IsValidGrid(grid) || gridDimY != 1 || gridDimZ != 1 ||
        blockDimY != 1 || blockDimZ != 1 || params == nullptr ||
        extra != nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Operation operation;
    FAKE_CUDA_TRY(kKernels[index].prepare(grid, params, operation));
    return Submit(state, found, std::move(operation));
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
