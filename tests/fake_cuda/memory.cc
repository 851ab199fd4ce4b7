// The driver calls that allocate, register and describe memory.

#include <cuda.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "fake_cuda/capture.h"
#include "fake_cuda/contexts.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

CUresult AllocateOnDevice(State& state, int gpu, uint64_t bytes,
                          CUdeviceptr* address) {
  if (address == nullptr || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  std::shared_ptr<Pages> pages = Pages::Create(state, gpu, bytes);
  if (pages == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  std::unique_ptr<Mmap> addresses = Mmap::Reserve(bytes, kPageBytes);
  if (addresses == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = addresses->address();
  AddRegion(state, {.kind = MemoryRegion::Kind::kDeviceAllocation,
                    .address = *address,
                    .bytes = bytes,
                    .context = gpu,
                    .pages = std::move(pages),
                    .addresses = std::move(addresses)});
  return CUDA_SUCCESS;
}

// Finds the region to free. `address` must be its first byte.
CUresult FindFreeable(const State& state, uint64_t address,
                      MemoryRegion::Kind kind,
                      std::shared_ptr<MemoryRegion>& region) {
  region = FindRegion(state, address);
  if (region == nullptr || region->kind != kind || region->address != address ||
      region->free_is_queued) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CheckContext(state, *region->context);
}

CUresult Free(State& state, uint64_t address, MemoryRegion::Kind kind) {
  std::shared_ptr<MemoryRegion> region;
  FAKE_CUDA_TRY(FindFreeable(state, address, kind, region));
  FAKE_CUDA_TRY(CheckUnsafeCall(state));
  // Any GPU's kernels may be using host memory.
  DrainKernels(state,
               region->location() == kHost ? std::nullopt : region->context);
  // Check again: during the wait, another thread or a fault may have
  // intervened.
  FAKE_CUDA_TRY(FindFreeable(state, address, kind, region));
  RemoveRegions(state, {region});
  return CUDA_SUCCESS;
}

Operation FreeInOrder(uint64_t address) {
  return {.run = [address](State& state, FakeStream&) {
    if (auto region = FindRegion(state, address)) {
      RemoveRegions(state, {std::move(region)});
    }
    return CUDA_SUCCESS;
  }};
}

// Reads /proc/self/maps, since touching the pages would commit them.
bool ProcessMayAccess(uint64_t address, uint64_t end, bool write) {
  std::ifstream maps("/proc/self/maps");
  uint64_t low = 0;
  uint64_t high = 0;
  char dash = 0;
  std::string rights;
  while (address < end && maps >> std::hex >> low >> dash >> high >> rights) {
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    if (high <= address) continue;
    if (low > address || !rights.starts_with(write ? "rw" : "r")) return false;
    address = high;
  }
  return address >= end;
}

// cuPointerGetAttributes' results. The defaults are for an unknown pointer.
struct PointerAttributes {
  CUcontext context = nullptr;
  unsigned int memory_type = 0;
  int ordinal = CU_DEVICE_INVALID;
  uint64_t device_pointer = 0;
  uint64_t host_pointer = 0;
  uint64_t range_start = 0;
  uint64_t range_bytes = 0;
};

PointerAttributes AttributesOf(const State& state, uint64_t address) {
  const std::shared_ptr<MemoryRegion> region = FindRegion(state, address);
  if (region == nullptr) return {};
  const bool on_host = region->location() == kHost;
  const bool host_only = region->kind == MemoryRegion::Kind::kRegistration &&
                         !state.config.host_pointer_for_registered;
  const Mmap* reservation = FindReservation(state, address);
  return {
      .context = region->context ? ContextOf(*region->context) : nullptr,
      .memory_type = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
      .ordinal = on_host ? region->context.value_or(0) : region->location(),
      .device_pointer = host_only ? 0 : address,
      .host_pointer = on_host ? address : 0,
      .range_start = reservation ? reservation->address() : region->address,
      .range_bytes = reservation ? reservation->bytes() : region->bytes,
  };
}

CUresult WriteAttribute(const PointerAttributes& info,
                        CUpointer_attribute attribute, void* out) {
  const auto write = [out](auto value) {
    return Output(static_cast<decltype(value)*>(out), value);
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return write(info.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return write(info.memory_type);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return write(info.ordinal);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return write(CUdeviceptr{info.device_pointer});
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return write(static_cast<void*>(PointerTo(info.host_pointer)));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return write(CUdeviceptr{info.range_start});
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return write(info.range_bytes);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return write(0U);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return write(info.memory_type == 0 ? 0U : 1U);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return Call("cuMemGetInfo", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    const uint64_t left = FreeBytes(state, gpu);
    if (free != nullptr)
      *free = left - std::min(left, state.config.page_cache_bytes);
    if (total != nullptr) *total = state.gpus[gpu].total_bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc_v2(CUdeviceptr* ptr, size_t bytes) {
  return Call("cuMemAlloc", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    FAKE_CUDA_TRY(CheckUnsafeCall(state));
    return AllocateOnDevice(state, gpu, bytes, ptr);
  });
}

CUresult cuMemFree_v2(CUdeviceptr ptr) {
  return Call("cuMemFree", [&](State& state) {
    if (ptr == 0) return CUDA_SUCCESS;
    return Free(state, ptr, MemoryRegion::Kind::kDeviceAllocation);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* ptr, size_t bytes, CUstream stream) {
  return Call("cuMemAllocAsync", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    FAKE_CUDA_TRY(CheckNotCapturing(*found));
    if (bytes == 0) return Output(ptr, CUdeviceptr{0});
    return AllocateOnDevice(state, found->gpu, bytes, ptr);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr ptr, CUstream stream) {
  return Call("cuMemFreeAsync", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    FAKE_CUDA_TRY(CheckNotCapturing(*found));
    if (ptr == 0) return CUDA_SUCCESS;
    std::shared_ptr<MemoryRegion> region;
    FAKE_CUDA_TRY(FindFreeable(state, ptr,
                               MemoryRegion::Kind::kDeviceAllocation, region));
    region->free_is_queued = true;
    return Submit(state, found, FreeInOrder(ptr));
  });
}

CUresult cuMemHostAlloc(void** pp, size_t bytes, unsigned int /*flags*/) {
  return Call("cuMemHostAlloc", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    FAKE_CUDA_TRY(CheckUnsafeCall(state));
    FAKE_CUDA_TRY(Output(pp, nullptr));
    if (bytes == 0) return CUDA_SUCCESS;
    std::shared_ptr<Pages> pages = Pages::Create(state, kHost, bytes);
    if (pages == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
    *pp = PointerTo(pages->shadow());
    AddRegion(state, {.kind = MemoryRegion::Kind::kHostAllocation,
                      .address = AddressOf(*pp),
                      .bytes = bytes,
                      .context = gpu,
                      .pages = std::move(pages)});
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return Call("cuMemFreeHost", [&](State& state) {
    if (pointer == nullptr) return CUDA_SUCCESS;
    return Free(state, AddressOf(pointer), MemoryRegion::Kind::kHostAllocation);
  });
}

CUresult cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned int flags) {
  return Call("cuMemHostRegister", [&](State& state) {
    constexpr unsigned int kKnownFlags = CU_MEMHOSTREGISTER_PORTABLE |
                                         CU_MEMHOSTREGISTER_DEVICEMAP |
                                         CU_MEMHOSTREGISTER_READ_ONLY;
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    FAKE_CUDA_TRY(CheckUnsafeCall(state));
    const bool write = (flags & CU_MEMHOSTREGISTER_READ_ONLY) == 0;
    if (!state.config.host_register ||
        (!write && !state.config.read_only_host_register)) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const uint64_t address = AddressOf(pointer);
    if (address + bytes <= address || (flags & ~kKnownFlags) != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (const MemoryRegion* other = FindOverlap(state, address, bytes)) {
      return other->kind == MemoryRegion::Kind::kRegistration
                 ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                 : CUDA_ERROR_INVALID_VALUE;
    }
    if (!ProcessMayAccess(address, address + bytes, write)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    AddRegion(state, {.kind = MemoryRegion::Kind::kRegistration,
                      .address = address,
                      .bytes = bytes,
                      .context = gpu,
                      .register_flags = flags});
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return Call("cuMemHostUnregister", [&](State& state) {
    if (FindRegion(state, AddressOf(pointer)) == nullptr) {
      return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    }
    return Free(state, AddressOf(pointer), MemoryRegion::Kind::kRegistration);
  });
}

CUresult cuPointerGetAttributes(unsigned int num,
                                CUpointer_attribute* attributes, void** data,
                                CUdeviceptr ptr) {
  return Call("cuPointerGetAttributes", [&](State& state) {
    if (num == 0 || attributes == nullptr || data == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const PointerAttributes info = AttributesOf(state, ptr);
    for (unsigned int i = 0; i < num; ++i) {
      FAKE_CUDA_TRY(WriteAttribute(info, attributes[i], data[i]));
    }
    return CUDA_SUCCESS;
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
