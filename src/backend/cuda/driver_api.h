// The CUDA driver, loaded at run time so that one binary runs with or without
// a GPU.

#ifndef BERTH_BACKEND_CUDA_DRIVER_API_H_
#define BERTH_BACKEND_CUDA_DRIVER_API_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// X(name, version) for each driver call. The version selects the ABI, and is
// used for both the pointer's type and the lookup, so that they cannot differ.
#define BERTH_CUDA_REQUIRED_CALLS(X)          \
  X(cuGetErrorName, 6000)                     \
  X(cuDeviceGet, 2000)                        \
  X(cuDeviceGetCount, 2000)                   \
  X(cuDeviceGetName, 2000)                    \
  X(cuDeviceGetAttribute, 2000)               \
  X(cuDeviceGetUuid, 11040)                   \
  X(cuDeviceGetPCIBusId, 4010)                \
  X(cuDeviceTotalMem, 3020)                   \
  X(cuDeviceCanAccessPeer, 4000)              \
  X(cuDevicePrimaryCtxRetain, 7000)           \
  X(cuDevicePrimaryCtxRelease, 11000)         \
  X(cuDevicePrimaryCtxGetState, 7000)         \
  X(cuCtxGetCurrent, 4000)                    \
  X(cuCtxGetDevice, 2000)                     \
  X(cuCtxSetCurrent, 4000)                    \
  X(cuCtxPushCurrent, 4000)                   \
  X(cuCtxPopCurrent, 4000)                    \
  X(cuCtxSynchronize, 2000)                   \
  X(cuCtxEnablePeerAccess, 4000)              \
  X(cuCtxGetStreamPriorityRange, 5050)        \
  X(cuThreadExchangeStreamCaptureMode, 10010) \
  X(cuMemGetInfo, 3020)                       \
  X(cuMemAlloc, 3020)                         \
  X(cuMemFree, 3020)                          \
  X(cuMemHostAlloc, 2020)                     \
  X(cuMemFreeHost, 2000)                      \
  X(cuMemHostRegister, 6050)                  \
  X(cuMemHostUnregister, 4000)                \
  X(cuMemAddressReserve, 10020)               \
  X(cuMemAddressFree, 10020)                  \
  X(cuMemCreate, 10020)                       \
  X(cuMemRelease, 10020)                      \
  X(cuMemMap, 10020)                          \
  X(cuMemUnmap, 10020)                        \
  X(cuMemSetAccess, 10020)                    \
  X(cuMemGetAllocationGranularity, 10020)     \
  X(cuMemRetainAllocationHandle, 11000)       \
  X(cuMemExportToShareableHandle, 10020)      \
  X(cuMemImportFromShareableHandle, 10020)    \
  X(cuPointerGetAttributes, 7000)             \
  X(cuStreamCreateWithPriority, 5050)         \
  X(cuStreamDestroy, 4000)                    \
  X(cuStreamQuery, 2000)                      \
  X(cuStreamWaitEvent, 3020)                  \
  X(cuStreamGetCtx, 9020)                     \
  X(cuStreamIsCapturing, 10000)               \
  X(cuStreamSynchronize, 2000)                \
  X(cuStreamAddCallback, 5000)                \
  X(cuLaunchHostFunc, 10000)                  \
  X(cuStreamBeginCapture, 10010)              \
  X(cuStreamEndCapture, 10000)                \
  X(cuGraphInstantiateWithFlags, 11040)       \
  X(cuGraphLaunch, 10000)                     \
  X(cuGraphDestroy, 10000)                    \
  X(cuGraphExecDestroy, 10000)                \
  X(cuEventCreate, 2000)                      \
  X(cuEventDestroy, 4000)                     \
  X(cuEventRecord, 2000)                      \
  X(cuEventQuery, 2000)                       \
  X(cuEventSynchronize, 2000)                 \
  X(cuEventElapsedTime, 2000)                 \
  X(cuMemcpyAsync, 4000)                      \
  X(cuMemcpyHtoDAsync, 3020)                  \
  X(cuMemcpyDtoHAsync, 3020)                  \
  X(cuMemcpyDtoDAsync, 3020)                  \
  X(cuMemcpyPeerAsync, 4000)                  \
  X(cuMemsetD8Async, 3020)                    \
  X(cuModuleLoadData, 2000)                   \
  X(cuModuleGetFunction, 2000)                \
  X(cuLaunchKernel, 4000)

namespace berth::internal::cuda {

// Pointers to the driver's entry points. Read-only once loaded, so thread-safe.
struct DriverApi {
#define BERTH_DECLARE_CALL(name, version) \
  PFN_##name##_v##version name = nullptr;
  BERTH_CUDA_REQUIRED_CALLS(BERTH_DECLARE_CALL)
#undef BERTH_DECLARE_CALL

  // cuMemcpyBatchAsync as in CUDA 12.8 and 13, which dropped an argument. At
  // most one is set. The types are spelled out as a 12.8 toolkit lacks 13's.
  CUresult (*batch_12080)(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes,
                          size_t count, CUmemcpyAttributes* attributes,
                          size_t* attribute_starts, size_t attribute_count,
                          size_t* failed_index, CUstream stream) = nullptr;
  CUresult (*batch_13000)(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes,
                          size_t count, CUmemcpyAttributes* attributes,
                          size_t* attribute_starts, size_t attribute_count,
                          CUstream stream) = nullptr;

  // Null before CUDA 12.5.
  PFN_cuCtxRecordEvent_v12050 cuCtxRecordEvent = nullptr;

  // The driver's version, such as 13000 for CUDA 13.0.
  int version = 0;

  // Converts `result` to a status that names `call`: ResourceExhausted when out
  // of memory, and DataLoss if the context is lost.
  absl::Status Check(CUresult result, absl::string_view call) const {
    return result == CUDA_SUCCESS ? absl::OkStatus() : Error(result, call);
  }
  absl::Status Error(CUresult result, absl::string_view call) const;
  // Converts a stream or event query's result. NOT_READY becomes false.
  absl::StatusOr<bool> IsDone(CUresult result, absl::string_view call) const {
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY)
      return result == CUDA_SUCCESS;
    return Error(result, call);
  }
};

// Loads and initialises the driver, without creating a context. NotFound means
// no driver or no GPU; any other error means a broken driver.
absl::StatusOr<DriverApi> LoadDriverApi();

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_DRIVER_API_H_
