// The driver calls that start the driver and describe its GPUs and errors.

#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "fake_cuda/enumeration.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

// CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, which
// older toolkits do not name.
constexpr int kHostVirtualMemoryAttribute = 141;

#define FAKE_CUDA_ERROR(name) \
  { CUDA_ERROR_##name, "CUDA_ERROR_" #name }
constexpr std::pair<CUresult, const char*> kErrorNames[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS"},
    FAKE_CUDA_ERROR(INVALID_VALUE),
    FAKE_CUDA_ERROR(OUT_OF_MEMORY),
    FAKE_CUDA_ERROR(NOT_INITIALIZED),
    FAKE_CUDA_ERROR(DEINITIALIZED),
    FAKE_CUDA_ERROR(STUB_LIBRARY),
    FAKE_CUDA_ERROR(DEVICE_UNAVAILABLE),
    FAKE_CUDA_ERROR(NO_DEVICE),
    FAKE_CUDA_ERROR(INVALID_DEVICE),
    FAKE_CUDA_ERROR(INVALID_IMAGE),
    FAKE_CUDA_ERROR(INVALID_CONTEXT),
    FAKE_CUDA_ERROR(MAP_FAILED),
    FAKE_CUDA_ERROR(NO_BINARY_FOR_GPU),
    FAKE_CUDA_ERROR(ECC_UNCORRECTABLE),
    FAKE_CUDA_ERROR(PEER_ACCESS_UNSUPPORTED),
    FAKE_CUDA_ERROR(INVALID_PTX),
    FAKE_CUDA_ERROR(NVLINK_UNCORRECTABLE),
    FAKE_CUDA_ERROR(JIT_COMPILER_NOT_FOUND),
    FAKE_CUDA_ERROR(UNSUPPORTED_PTX_VERSION),
    FAKE_CUDA_ERROR(JIT_COMPILATION_DISABLED),
    FAKE_CUDA_ERROR(CONTAINED),
    FAKE_CUDA_ERROR(OPERATING_SYSTEM),
    FAKE_CUDA_ERROR(INVALID_HANDLE),
    FAKE_CUDA_ERROR(ILLEGAL_STATE),
    FAKE_CUDA_ERROR(NOT_FOUND),
    FAKE_CUDA_ERROR(NOT_READY),
    FAKE_CUDA_ERROR(ILLEGAL_ADDRESS),
    FAKE_CUDA_ERROR(LAUNCH_OUT_OF_RESOURCES),
    FAKE_CUDA_ERROR(LAUNCH_TIMEOUT),
    FAKE_CUDA_ERROR(PEER_ACCESS_ALREADY_ENABLED),
    FAKE_CUDA_ERROR(PEER_ACCESS_NOT_ENABLED),
    FAKE_CUDA_ERROR(CONTEXT_IS_DESTROYED),
    FAKE_CUDA_ERROR(ASSERT),
    FAKE_CUDA_ERROR(TOO_MANY_PEERS),
    FAKE_CUDA_ERROR(HOST_MEMORY_ALREADY_REGISTERED),
    FAKE_CUDA_ERROR(HOST_MEMORY_NOT_REGISTERED),
    FAKE_CUDA_ERROR(HARDWARE_STACK_ERROR),
    FAKE_CUDA_ERROR(ILLEGAL_INSTRUCTION),
    FAKE_CUDA_ERROR(MISALIGNED_ADDRESS),
    FAKE_CUDA_ERROR(INVALID_ADDRESS_SPACE),
    FAKE_CUDA_ERROR(INVALID_PC),
    FAKE_CUDA_ERROR(LAUNCH_FAILED),
    FAKE_CUDA_ERROR(NOT_PERMITTED),
    FAKE_CUDA_ERROR(NOT_SUPPORTED),
    FAKE_CUDA_ERROR(SYSTEM_NOT_READY),
    FAKE_CUDA_ERROR(SYSTEM_DRIVER_MISMATCH),
    FAKE_CUDA_ERROR(COMPAT_NOT_SUPPORTED_ON_DEVICE),
    FAKE_CUDA_ERROR(STREAM_CAPTURE_UNSUPPORTED),
    FAKE_CUDA_ERROR(STREAM_CAPTURE_INVALIDATED),
    FAKE_CUDA_ERROR(STREAM_CAPTURE_ISOLATION),
    FAKE_CUDA_ERROR(CAPTURED_EVENT),
    FAKE_CUDA_ERROR(STREAM_CAPTURE_WRONG_THREAD),
    FAKE_CUDA_ERROR(MPS_CLIENT_TERMINATED),
    FAKE_CUDA_ERROR(EXTERNAL_DEVICE),
    FAKE_CUDA_ERROR(UNKNOWN),
};
#undef FAKE_CUDA_ERROR

int PciBusOf(int physical) { return 0xE0 + physical; }

int AttributeOf(const Config& config, int physical, int attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return config.compute_major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return config.compute_minor;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
      return 3;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return PciBusOf(physical);
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID:
      return physical < std::ssize(config.numa_nodes)
                 ? config.numa_nodes[physical]
                 : 0;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return config.virtual_memory;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return config.virtual_memory && config.posix_fd_export;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
      return config.gpudirect_rdma;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return config.virtual_memory && config.gpudirect_rdma;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
      return config.dma_buf;
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
      return config.host_register;
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
      return config.host_register && config.read_only_host_register;
    case kHostVirtualMemoryAttribute:
      return config.virtual_memory && config.host_virtual_memory;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return config.host_pointer_for_registered;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return config.integrated;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      return config.coherent_host_memory;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      return 1;
    default:
      return 0;
  }
}

// Runs `body(state)` as a call about one GPU.
template <typename Body>
CUresult DeviceCall(std::string_view base_name, CUdevice device, Body body) {
  return Call(base_name, [&](State& state) {
    return state.HasGpu(device) ? body(state) : CUDA_ERROR_INVALID_DEVICE;
  });
}

// The exit handler: drops queued work, and makes every later call fail.
void Deinitialize() {
  if (IsInherited()) return;
  const std::lock_guard lock(Mutex());
  State& state = CurrentState();
  state.deinitialized = true;
  for (int gpu = 0; state.HasGpu(gpu); ++gpu)
    FailGpu(state, gpu, CUDA_ERROR_DEINITIALIZED);
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned int flags) {
  return EarlyCall("cuInit", [&](State& state) {
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    FAKE_CUDA_TRY(state.config.init_result);
    if (!state.enumeration.has_value()) state.enumeration = Enumerate(state);
    FAKE_CUDA_TRY(*state.enumeration);
    state.initialized = true;
    [[maybe_unused]] static const int once = std::atexit(Deinitialize);
    return CUDA_SUCCESS;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return EarlyCall("cuDriverGetVersion", [&](State& state) {
    return Output(version, state.config.version);
  });
}

CUresult cuGetErrorName(CUresult error, const char** str) {
  return EarlyCall("cuGetErrorName", [&](State&) {
    FAKE_CUDA_TRY(Output(str, nullptr));
    for (const auto& [code, name] : kErrorNames) {
      if (code == error) return Output(str, name);
    }
    return CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return Call("cuDeviceGetCount", [&](State& state) {
    return Output(count, static_cast<int>(state.gpus.size()));
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return DeviceCall("cuDeviceGet", ordinal,
                    [&](State&) { return Output(device, ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return DeviceCall("cuDeviceGetName", device, [&](State&) {
    if (name == nullptr || length <= 0) return CUDA_ERROR_INVALID_VALUE;
    std::snprintf(name, length, "Fake GPU");
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return DeviceCall("cuDeviceGetPCIBusId", device, [&](State& state) {
    if (id == nullptr || length <= 0) return CUDA_ERROR_INVALID_VALUE;
    std::snprintf(id, length, "0000:%02X:00.0",
                  PciBusOf(state.gpus[device].physical));
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return DeviceCall("cuDeviceGetUuid", device, [&](State& state) {
    return Output(uuid, UuidOf(state.gpus[device].physical));
  });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  return DeviceCall("cuDeviceTotalMem", device, [&](State& state) {
    return Output(bytes, state.gpus[device].total_bytes);
  });
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attribute,
                              CUdevice device) {
  return DeviceCall("cuDeviceGetAttribute", device, [&](State& state) {
    if (attribute <= 0 || attribute >= CU_DEVICE_ATTRIBUTE_MAX) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    return Output(
        pi, AttributeOf(state.config, state.gpus[device].physical, attribute));
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return DeviceCall("cuDeviceCanAccessPeer", device, [&](State& state) {
    if (!state.HasGpu(peer)) return CUDA_ERROR_INVALID_DEVICE;
    return Output(can, state.config.peer_access && peer != device ? 1 : 0);
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
