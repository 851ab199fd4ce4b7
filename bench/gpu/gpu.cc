#include "bench/gpu/gpu.h"

#include <dlfcn.h>

#include "bench/experiment.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

absl::StatusOr<Driver> LoadDriver() {
  BERTH_ASSIGN_OR_RETURN(const auto api, internal::cuda::LoadDriverApi());
  Driver driver = {api};
  // Every driver that Berth accepts exports the form with four arguments.
  const auto look_up = reinterpret_cast<PFN_cuGetProcAddress_v11030>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress"));
  const auto find = [&](const char* name, int version) {
    void* address = nullptr;
    if (look_up != nullptr) {
      look_up(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    }
    return address;
  };

#define BERTH_FIND_CALL(name, version) \
  driver.name = reinterpret_cast<PFN_##name##_v##version>(find(#name, version));
#define BERTH_NEED_CALL(name, version)                          \
  if (driver.name == nullptr) {                                 \
    return absl::InternalError("the CUDA driver lacks " #name); \
  }
  BERTH_BENCH_POOL_CALLS(BERTH_FIND_CALL)
  BERTH_BENCH_PEER_CALLS(BERTH_FIND_CALL)
  BERTH_BENCH_PEER_CALLS(BERTH_NEED_CALL)
#undef BERTH_FIND_CALL
#undef BERTH_NEED_CALL
  return driver;
}

}  // namespace

absl::StatusOr<DirectGpu> DirectGpu::Open(int ordinal) {
  DirectGpu gpu;
  BERTH_ASSIGN_OR_RETURN(gpu.driver_, LoadDriver());
  BERTH_ASSIGN_OR_RETURN(gpu.context_,
                         internal::cuda::Context::Retain(gpu.driver_, ordinal));
  constexpr int kLongestName = 255;
  std::array<char, kLongestName + 1> name = {};
  BERTH_RETURN_IF_ERROR(
      BERTH_CU(gpu, cuDeviceGetName, name.data(), kLongestName, gpu.device()));
  gpu.name_ = name.data();
  BERTH_RETURN_IF_ERROR(gpu.BindThisThread());
  BERTH_RETURN_IF_ERROR(gpu.CreateStreams());
  return gpu;
}

absl::Status DirectGpu::CreateStreams() {
  int least = 0;
  int greatest = 0;
  BERTH_RETURN_IF_ERROR(
      BERTH_CU(*this, cuCtxGetStreamPriorityRange, &least, &greatest));
  for (CUstream& stream : streams_) {
    BERTH_RETURN_IF_ERROR(BERTH_CU(*this, cuStreamCreateWithPriority, &stream,
                                   CU_STREAM_NON_BLOCKING, least));
  }
  return BERTH_CU(*this, cuStreamCreateWithPriority, &urgent_stream_,
                  CU_STREAM_NON_BLOCKING, greatest);
}

bool DirectGpu::fake() const { return name_ == kFakeGpuName; }

absl::Status DirectGpu::BindThisThread() const {
  return BERTH_CU(*this, cuCtxSetCurrent, context_->handle());
}

absl::Status DirectGpu::Wait(CUstream stream) const {
  return BERTH_CU(*this, cuStreamSynchronize, stream);
}

absl::Status DirectGpu::WaitForStreams(size_t count) const {
  for (size_t i = 0; i < count; ++i) BERTH_RETURN_IF_ERROR(Wait(stream(i)));
  return absl::OkStatus();
}

absl::StatusOr<Memory> DirectGpu::AllocateDevice(size_t bytes) const {
  CUdeviceptr address = 0;
  BERTH_RETURN_IF_ERROR(BERTH_CU(*this, cuMemAlloc, &address, bytes));
  return Memory(Pointer(address), [this](std::byte* data) {
    driver_.cuMemFree(DeviceAddress(data));
  });
}

absl::StatusOr<Memory> DirectGpu::AllocatePinned(size_t bytes) const {
  void* data = nullptr;
  BERTH_RETURN_IF_ERROR(BERTH_CU(*this, cuMemHostAlloc, &data, bytes, 0));
  return Memory(static_cast<std::byte*>(data), driver_.cuMemFreeHost);
}

absl::StatusOr<size_t> DirectGpu::FreeBytes() const {
  size_t free = 0;
  size_t total = 0;
  BERTH_RETURN_IF_ERROR(BERTH_CU(*this, cuMemGetInfo, &free, &total));
  return free;
}

// From pageable memory the call may return before the bytes have arrived.
absl::Status DirectGpu::Write(std::byte* device, const std::byte* host,
                              size_t bytes) const {
  BERTH_RETURN_IF_ERROR(
      BERTH_CU(*this, cuMemcpyHtoD, DeviceAddress(device), host, bytes));
  return Wait(nullptr);
}

absl::Status DirectGpu::Read(std::byte* host, const std::byte* device,
                             size_t bytes) const {
  return BERTH_CU(*this, cuMemcpyDtoH, host, DeviceAddress(device), bytes);
}

absl::Status DirectGpu::Zero(std::byte* device, size_t bytes) const {
  BERTH_RETURN_IF_ERROR(BERTH_CU(*this, cuMemsetD8Async, DeviceAddress(device),
                                 0, bytes, nullptr));
  return Wait(nullptr);
}

}  // namespace berth::bench
