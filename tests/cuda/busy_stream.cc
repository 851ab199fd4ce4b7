#include "cuda/busy_stream.h"

#include <array>
#include <atomic>
#include <stdexcept>
#include <string>

#include "spin_kernel_image.h"

namespace berth::test {

void Check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  throw std::runtime_error("CUDA error " + std::to_string(result));
}

BusyStream::BusyStream() {
  Check(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
  Check(cuMemHostAlloc(reinterpret_cast<void**>(&stop_), sizeof(int),
                       CU_MEMHOSTALLOC_DEVICEMAP));
  Check(cuModuleLoadData(&module_, kSpinKernelImage));
  if (cuModuleGetFunction(&kernel_, module_, "spin_until") != CUDA_SUCCESS) {
    kernel_ = nullptr;
  }
}

BusyStream::~BusyStream() {
  Unblock();
  cuModuleUnload(module_);
  cuMemFreeHost(stop_);
  cuStreamDestroy(stream_);
}

void BusyStream::Block() {
  std::atomic_ref(*stop_).store(0);
  if (kernel_ != nullptr) {
    std::array<void*, 1> arguments = {&stop_};
    Check(cuLaunchKernel(kernel_, 1, 1, 1, 1, 1, 1, 0, stream_,
                         arguments.data(), nullptr));
    return;
  }
  const auto wait = [](void* stop) {
    std::atomic_ref(*static_cast<int*>(stop)).wait(0);
  };
  Check(cuLaunchHostFunc(stream_, wait, stop_));
}

void BusyStream::Unblock() {
  std::atomic_ref(*stop_).store(1);
  std::atomic_ref(*stop_).notify_all();
  cuStreamSynchronize(stream_);
}

}  // namespace berth::test
