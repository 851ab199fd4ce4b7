// Device memory is host memory here, and all work is done by the time that its
// call returns. So events and streams have no state. Arguments are not checked:
// that is the job of the fake driver in tests/fake_cuda.

#include "bench/host_cost/null_driver.h"

#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>

#include "backend/cuda/copy_kernel_body.h"
#include "backend/cuda/uniform_kernel_body.h"

extern "C" {
berth::bench::NullDriverControls null_driver_controls;
}

namespace berth::bench {
namespace {

namespace cuda = internal::cuda;

constexpr int kDriverVersion = 13000;
constexpr size_t kDeviceBytes = size_t{8} << 30;
constexpr size_t kGranuleBytes = size_t{2} << 20;

// Handles only have to be distinct, and not null.
constexpr uintptr_t kContextHandle = 0x100;
constexpr uintptr_t kCopyKernelHandle = 0x200;
constexpr uintptr_t kUniformKernelHandle = 0x300;
std::atomic<uintptr_t> next_handle = 0x1000;

template <typename Handle>
CUresult NewHandle(Handle* handle) {
  *handle = reinterpret_cast<Handle>(next_handle += 0x10);
  return CUDA_SUCCESS;
}

template <typename T, typename Value>
CUresult Answer(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult GetContext(CUcontext* context) {
  return Answer(context, reinterpret_cast<CUcontext>(kContextHandle));
}

// The attributes of a PCIe H100, less features that need another process or
// GPU.
CUresult GetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  // HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, which 12.8 does not name.
  constexpr int kHostPagesSupported = 141;
  switch (static_cast<int>(attribute)) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return Answer(value, 9);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return Answer(value, 114);
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case kHostPagesSupported:
      return Answer(value, 1);
    default:
      return Answer(value, 0);
  }
}

CUresult Allocate(CUdeviceptr* address, size_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, kGranuleBytes, bytes) != 0) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  return Answer(address, reinterpret_cast<CUdeviceptr>(data));
}

CUresult Free(CUdeviceptr address) {
  std::free(Pointer(address));
  return CUDA_SUCCESS;
}

CUresult ReserveAddresses(CUdeviceptr* address, size_t bytes,
                          size_t alignment) {
  alignment = std::max(alignment, kGranuleBytes);
  void* const data = mmap(nullptr, bytes + alignment, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  const auto start = reinterpret_cast<CUdeviceptr>(data);
  return Answer(address, (start + alignment - 1) / alignment * alignment);
}

CUresult ResultOf(int system_call_result) {
  return system_call_result == 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

// Runs the hook, at the start of each copy call. Returns whether to move bytes.
bool BeginCopyCall() {
  if (const auto* const hook = null_driver_controls.on_copy_call.load()) {
    (*hook)();
  }
  return null_driver_controls.move_bytes;
}

CUresult Copy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  if (BeginCopyCall()) std::memcpy(Pointer(to), Pointer(from), bytes);
  return CUDA_SUCCESS;
}

CUresult CopyBatch(const CUdeviceptr* to, const CUdeviceptr* from,
                   const size_t* bytes, size_t count) {
  if (!BeginCopyCall()) return CUDA_SUCCESS;
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(Pointer(to[i]), Pointer(from[i]), bytes[i]);
  }
  return CUDA_SUCCESS;
}

CUresult Memset(CUdeviceptr to, unsigned char value, size_t bytes) {
  if (BeginCopyCall()) std::memset(Pointer(to), value, bytes);
  return CUDA_SUCCESS;
}

// Berth has two kernels, so any other name is the copy kernel's.
CUresult GetFunction(CUfunction* function, CUmodule, const char* name) {
  const bool uniform = std::string_view(name) == cuda::kUniformKernelName;
  return Answer(function,
                reinterpret_cast<CUfunction>(uniform ? kUniformKernelHandle
                                                     : kCopyKernelHandle));
}

// Runs the kernel's own code on the host, as the smallest grid that it allows.
CUresult LaunchKernel(CUfunction function, unsigned, unsigned, unsigned,
                      unsigned, unsigned, unsigned, unsigned, CUstream,
                      void** arguments) {
  if (!BeginCopyCall()) return CUDA_SUCCESS;
  if (reinterpret_cast<uintptr_t>(function) == kUniformKernelHandle) {
    cuda::FillUniform(*static_cast<cuda::UniformJob*>(arguments[0]), 0, 1);
    return CUDA_SUCCESS;
  }
  for (uint32_t thread = 0; thread < cuda::kWarpThreads; ++thread) {
    cuda::CopyTiles(*static_cast<const cuda::Tile**>(arguments[0]),
                    *static_cast<uint32_t*>(arguments[1]), thread,
                    cuda::kWarpThreads);
  }
  return CUDA_SUCCESS;
}

CUresult Succeed() { return CUDA_SUCCESS; }

// A function may leave out the trailing arguments that it does not read, which
// the calling conventions of Linux allow.
template <typename Function>
void* Entry(Function function) {
  return reinterpret_cast<void*>(+function);
}

void* FindEntryPoint(std::string_view name) {
  static const auto* const kEntries = new std::map<std::string_view, void*>{
      {"cuDeviceGetCount", Entry([](int* count) { return Answer(count, 1); })},
      {"cuDeviceGet", Entry([](CUdevice* gpu) { return Answer(gpu, 0); })},
      {"cuDeviceGetName", Entry([](char* text, int size) {
         std::snprintf(text, size, "Null driver");
         return CUDA_SUCCESS;
       })},
      {"cuDeviceGetAttribute", Entry(GetAttribute)},
      {"cuDeviceTotalMem",
       Entry([](size_t* bytes) { return Answer(bytes, kDeviceBytes); })},
      {"cuMemGetInfo", Entry([](size_t* free, size_t* total) {
         return Answer(free, *total = kDeviceBytes);
       })},
      {"cuDevicePrimaryCtxRetain", Entry(GetContext)},
      {"cuCtxGetCurrent", Entry(GetContext)},
      {"cuStreamGetCtx",
       Entry([](CUstream, CUcontext* context) { return GetContext(context); })},
      {"cuMemAlloc", Entry(Allocate)},
      {"cuMemFree", Entry(Free)},
      {"cuMemHostAlloc", Entry(Allocate)},
      {"cuMemFreeHost", Entry(Free)},
      {"cuMemGetAllocationGranularity",
       Entry([](size_t* bytes) { return Answer(bytes, kGranuleBytes); })},
      {"cuMemAddressReserve", Entry(ReserveAddresses)},
      {"cuMemAddressFree", Entry([](CUdeviceptr address, size_t bytes) {
         return ResultOf(munmap(Pointer(address), bytes));
       })},
      {"cuMemMap", Entry([](CUdeviceptr address, size_t bytes) {
         return ResultOf(
             mprotect(Pointer(address), bytes, PROT_READ | PROT_WRITE));
       })},
      {"cuMemUnmap", Entry([](CUdeviceptr address, size_t bytes) {
         return ResultOf(madvise(Pointer(address), bytes, MADV_DONTNEED));
       })},
      {"cuStreamCreateWithPriority", Entry(NewHandle<CUstream>)},
      {"cuEventCreate", Entry(NewHandle<CUevent>)},
      {"cuModuleLoadData", Entry(NewHandle<CUmodule>)},
      {"cuModuleGetFunction", Entry(GetFunction)},
      {"cuLaunchKernel", Entry(LaunchKernel)},
      {"cuMemcpyAsync", Entry(Copy)},
      {"cuMemcpyHtoDAsync", Entry(Copy)},
      {"cuMemcpyDtoHAsync", Entry(Copy)},
      {"cuMemcpyDtoDAsync", Entry(Copy)},
      {"cuMemcpyBatchAsync", Entry(CopyBatch)},
      {"cuMemsetD8Async", Entry(Memset)},
      {"cuLaunchHostFunc", Entry([](CUstream, CUhostFn call, void* data) {
         call(data);
         return CUDA_SUCCESS;
       })},
      {"cuStreamAddCallback",
       Entry([](CUstream stream, CUstreamCallback call, void* data) {
         call(stream, CUDA_SUCCESS, data);
         return CUDA_SUCCESS;
       })},
  };
  const auto found = kEntries->find(name);
  return found == kEntries->end() ? Entry(Succeed) : found->second;
}

}  // namespace
}  // namespace berth::bench

// The three symbols through which the back end finds all the others.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  return berth::bench::Answer(version, berth::bench::kDriverVersion);
}

CUresult cuGetProcAddress(const char* name, void** function, int /*version*/,
                          cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* found) {
  if (found != nullptr) *found = CU_GET_PROC_ADDRESS_SUCCESS;
  return berth::bench::Answer(function, berth::bench::FindEntryPoint(name));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
