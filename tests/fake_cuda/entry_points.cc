#include "fake_cuda/entry_points.h"

#include <cudaTypedefs.h>

#include <algorithm>
#include <limits>
#include <span>

#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

// One ABI of one call, and the versions that select it.
struct EntryPoint {
  std::string_view base_name;
  void* function;
  int first_version;
  int end_version = std::numeric_limits<int>::max();
};

// Compiles only if the function has the type that its version promises.
template <typename Pointer>
void* Erase(Pointer function) {
  return reinterpret_cast<void*>(function);
}

#define FAKE_CUDA_ENTRY(name, version) \
  { #name, Erase < PFN_##name##_v##version>(name), version }
#define FAKE_CUDA_ENTRY_UNTIL(name, version, end) \
  { #name, Erase < PFN_##name##_v##version>(name), version, end }

std::span<const EntryPoint> Entries() {
  static const EntryPoint kEntries[] = {
      FAKE_CUDA_ENTRY(cuCtxEnablePeerAccess, 4000),
      FAKE_CUDA_ENTRY(cuCtxGetCurrent, 4000),
      FAKE_CUDA_ENTRY_UNTIL(cuCtxGetDevice, 2000, 13000),
      FAKE_CUDA_ENTRY(cuCtxGetStreamPriorityRange, 5050),
      FAKE_CUDA_ENTRY(cuCtxPopCurrent, 4000),
      FAKE_CUDA_ENTRY(cuCtxPushCurrent, 4000),
      FAKE_CUDA_ENTRY(cuCtxRecordEvent, 12050),
      FAKE_CUDA_ENTRY(cuCtxSetCurrent, 4000),
      FAKE_CUDA_ENTRY_UNTIL(cuCtxSynchronize, 2000, 13000),
      FAKE_CUDA_ENTRY(cuDeviceCanAccessPeer, 4000),
      FAKE_CUDA_ENTRY(cuDeviceGet, 2000),
      FAKE_CUDA_ENTRY(cuDeviceGetAttribute, 2000),
      FAKE_CUDA_ENTRY(cuDeviceGetCount, 2000),
      FAKE_CUDA_ENTRY(cuDeviceGetName, 2000),
      FAKE_CUDA_ENTRY(cuDeviceGetPCIBusId, 4010),
      FAKE_CUDA_ENTRY(cuDevicePrimaryCtxGetState, 7000),
      FAKE_CUDA_ENTRY(cuDevicePrimaryCtxRelease, 11000),
      FAKE_CUDA_ENTRY(cuDevicePrimaryCtxRetain, 7000),
      FAKE_CUDA_ENTRY(cuDeviceTotalMem, 3020),
      FAKE_CUDA_ENTRY(cuDriverGetVersion, 2020),
      FAKE_CUDA_ENTRY(cuEventCreate, 2000),
      FAKE_CUDA_ENTRY(cuEventDestroy, 4000),
      FAKE_CUDA_ENTRY_UNTIL(cuEventElapsedTime, 2000, 12080),
      FAKE_CUDA_ENTRY(cuEventQuery, 2000),
      FAKE_CUDA_ENTRY(cuEventRecord, 2000),
      FAKE_CUDA_ENTRY(cuEventSynchronize, 2000),
      FAKE_CUDA_ENTRY(cuGetErrorName, 6000),
      FAKE_CUDA_ENTRY(cuGraphDestroy, 10000),
      FAKE_CUDA_ENTRY(cuGraphExecDestroy, 10000),
      FAKE_CUDA_ENTRY(cuGraphInstantiateWithFlags, 11040),
      FAKE_CUDA_ENTRY(cuGraphLaunch, 10000),
      FAKE_CUDA_ENTRY(cuInit, 2000),
      FAKE_CUDA_ENTRY(cuLaunchHostFunc, 10000),
      FAKE_CUDA_ENTRY(cuLaunchKernel, 4000),
      FAKE_CUDA_ENTRY(cuMemAddressFree, 10020),
      FAKE_CUDA_ENTRY(cuMemAddressReserve, 10020),
      FAKE_CUDA_ENTRY(cuMemAlloc, 3020),
      FAKE_CUDA_ENTRY(cuMemAllocAsync, 11020),
      FAKE_CUDA_ENTRY(cuMemCreate, 10020),
      FAKE_CUDA_ENTRY(cuMemExportToShareableHandle, 10020),
      FAKE_CUDA_ENTRY(cuMemFree, 3020),
      FAKE_CUDA_ENTRY(cuMemFreeAsync, 11020),
      FAKE_CUDA_ENTRY(cuMemFreeHost, 2000),
      FAKE_CUDA_ENTRY(cuMemGetAllocationGranularity, 10020),
      FAKE_CUDA_ENTRY(cuMemGetInfo, 3020),
      FAKE_CUDA_ENTRY(cuMemHostAlloc, 2020),
      FAKE_CUDA_ENTRY(cuMemHostRegister, 6050),
      FAKE_CUDA_ENTRY(cuMemHostUnregister, 4000),
      FAKE_CUDA_ENTRY(cuMemImportFromShareableHandle, 10020),
      FAKE_CUDA_ENTRY(cuMemMap, 10020),
      FAKE_CUDA_ENTRY(cuMemRelease, 10020),
      FAKE_CUDA_ENTRY(cuMemRetainAllocationHandle, 11000),
      FAKE_CUDA_ENTRY(cuMemSetAccess, 10020),
      FAKE_CUDA_ENTRY(cuMemUnmap, 10020),
      FAKE_CUDA_ENTRY(cuMemcpyAsync, 4000),
      FAKE_CUDA_ENTRY(cuMemcpyDtoDAsync, 3020),
      FAKE_CUDA_ENTRY(cuMemcpyDtoH, 3020),
      FAKE_CUDA_ENTRY(cuMemcpyDtoHAsync, 3020),
      FAKE_CUDA_ENTRY(cuMemcpyHtoD, 3020),
      FAKE_CUDA_ENTRY(cuMemcpyHtoDAsync, 3020),
      FAKE_CUDA_ENTRY(cuMemcpyPeerAsync, 4000),
      FAKE_CUDA_ENTRY(cuMemsetD8Async, 3020),
      FAKE_CUDA_ENTRY(cuModuleGetFunction, 2000),
      FAKE_CUDA_ENTRY(cuModuleLoadData, 2000),
      FAKE_CUDA_ENTRY(cuModuleUnload, 2000),
      FAKE_CUDA_ENTRY(cuPointerGetAttributes, 7000),
      FAKE_CUDA_ENTRY(cuStreamAddCallback, 5000),
      FAKE_CUDA_ENTRY(cuStreamBeginCapture, 10010),
      FAKE_CUDA_ENTRY(cuStreamCreate, 2000),
      FAKE_CUDA_ENTRY(cuStreamCreateWithPriority, 5050),
      FAKE_CUDA_ENTRY(cuStreamDestroy, 4000),
      FAKE_CUDA_ENTRY(cuStreamEndCapture, 10000),
      FAKE_CUDA_ENTRY_UNTIL(cuStreamGetCtx, 9020, 12050),
      FAKE_CUDA_ENTRY(cuStreamIsCapturing, 10000),
      FAKE_CUDA_ENTRY(cuStreamQuery, 2000),
      FAKE_CUDA_ENTRY(cuStreamSynchronize, 2000),
      FAKE_CUDA_ENTRY(cuStreamWaitEvent, 3020),
      FAKE_CUDA_ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
      // Listed by hand, because cuda.h's macros for these vary with the
      // toolkit.
      {"cuDeviceGetUuid", Erase(cuDeviceGetUuid_v2), 11040},
      {"cuEventElapsedTime", Erase(cuEventElapsedTime_v2), 12080},
      {"cuGetProcAddress", Erase(cuGetProcAddress), 11030, 12000},
      {"cuGetProcAddress", Erase(cuGetProcAddress_v2), 12000},
      {"cuMemcpyBatchAsync", Erase(cuMemcpyBatchAsync), 12080, 13000},
      {"cuMemcpyBatchAsync", Erase(cuMemcpyBatchAsync_v2), 13000},
  };
  return kEntries;
}

#undef FAKE_CUDA_ENTRY
#undef FAKE_CUDA_ENTRY_UNTIL

// Sets `function` to null, never to another version, if the fake lacks the ABI.
CUdriverProcAddressQueryResult Find(std::string_view base_name, int version,
                                    void*& function) {
  function = nullptr;
  auto result = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const EntryPoint& entry : Entries()) {
    if (entry.base_name != base_name || version >= entry.end_version) continue;
    if (version >= entry.first_version) {
      function = entry.function;
      return CU_GET_PROC_ADDRESS_SUCCESS;
    }
    result = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  return result;
}

}  // namespace

bool IsImplemented(std::string_view base_name) {
  return std::ranges::count(Entries(), base_name, &EntryPoint::base_name) > 0;
}

extern "C" {

CUresult cuGetProcAddress_v2(const char* symbol, void** fn, int version,
                             cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  return EarlyCall("cuGetProcAddress", [&](State& state) {
    if (symbol == nullptr || fn == nullptr || version > state.config.version) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    // The per-thread variants give the null stream another meaning.
    if (flags > CU_GET_PROC_ADDRESS_LEGACY_STREAM) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const CUdriverProcAddressQueryResult result = Find(symbol, version, *fn);
    if (status != nullptr) *status = result;
    return CUDA_SUCCESS;
  });
}

CUresult cuGetProcAddress(const char* symbol, void** fn, int version,
                          cuuint64_t flags) {
  return cuGetProcAddress_v2(symbol, fn, version, flags, nullptr);
}

}  // extern "C"

}  // namespace fake_cuda::internal
