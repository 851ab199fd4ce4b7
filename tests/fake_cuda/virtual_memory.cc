// The driver calls that reserve addresses and map pages into them. None of
// them needs a context or waits for queued work.

#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "fake_cuda/contexts.h"
#include "fake_cuda/sharing.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

constexpr uint64_t kGranuleBytes = uint64_t{2} << 20;

bool IsWholeGranules(uint64_t bytes) {
  return bytes > 0 && bytes % kGranuleBytes == 0;
}

bool HasNumaNode(const Config& config, int node) {
  return node == 0 ||
         (node > 0 && std::ranges::any_of(config.numa_nodes, [&](int known) {
            return node <= known;
          }));
}

// Gives the GPU that a location names, or kHost.
CUresult Locate(const State& state, const CUmemLocation& location, int& gpu) {
  if (!state.config.virtual_memory) return CUDA_ERROR_NOT_SUPPORTED;
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    gpu = location.id;
    return state.HasGpu(gpu) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
  }
  if (location.type != CU_MEM_LOCATION_TYPE_HOST_NUMA) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (state.config.host_pages_crash) Die("crashed on a HOST_NUMA location");
  if (!state.config.host_virtual_memory) return CUDA_ERROR_NOT_SUPPORTED;
  gpu = kHost;
  return HasNumaNode(state.config, location.id) ? CUDA_SUCCESS
                                                : CUDA_ERROR_INVALID_VALUE;
}

CUresult Locate(const State& state, const CUmemAllocationProp* prop, int& gpu) {
  if (prop == nullptr || prop->type != CU_MEM_ALLOCATION_TYPE_PINNED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return Locate(state, prop->location, gpu);
}

CUresult CheckFeatures(const Config& config, const CUmemAllocationProp& prop,
                       int gpu) {
  if (prop.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE) {
    FAKE_CUDA_TRY(CheckHandleType(config, prop.requestedHandleTypes));
  }
  if (prop.allocFlags.gpuDirectRDMACapable == 0) return CUDA_SUCCESS;
  if (gpu == kHost) return CUDA_ERROR_INVALID_VALUE;
  return config.gpudirect_rdma ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// Fails unless whole mappings make up the range exactly.
CUresult FindMappings(const State& state, uint64_t address, uint64_t bytes,
                      std::vector<std::shared_ptr<MemoryRegion>>& mappings) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  while (bytes > 0) {
    std::shared_ptr<MemoryRegion> region = FindRegion(state, address);
    if (region == nullptr || region->kind != MemoryRegion::Kind::kMapping ||
        region->address != address || region->bytes > bytes) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    address += region->bytes;
    bytes -= region->bytes;
    mappings.push_back(std::move(region));
  }
  return CUDA_SUCCESS;
}

// Sets the CPU's rights to a mapping of host pages.
void Protect(const MemoryRegion& mapping, CUmemAccess_flags flags) {
  int rights = PROT_NONE;
  if (flags == CU_MEM_ACCESS_FLAGS_PROT_READ) rights = PROT_READ;
  if (flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    rights = PROT_READ | PROT_WRITE;
  }
  if (mprotect(PointerTo(mapping.address), mapping.bytes, rights) != 0) {
    Die("cannot change the protection of host pages");
  }
}

// Maps host pages at the mapping's address, with no CPU access yet.
CUresult MapHostPages(const MemoryRegion& mapping) {
  // An old size of 0 duplicates a shared mapping, and needs no descriptor.
  if (mremap(PointerTo(mapping.pages->shadow()), 0, mapping.bytes,
             MREMAP_MAYMOVE | MREMAP_FIXED,
             PointerTo(mapping.address)) == MAP_FAILED) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Protect(mapping, CU_MEM_ACCESS_FLAGS_PROT_NONE);
  return CUDA_SUCCESS;
}

void UnmapHostPages(const MemoryRegion& mapping) {
  if (mmap(PointerTo(mapping.address), mapping.bytes, PROT_NONE,
           MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
           0) == MAP_FAILED) {
    Die("cannot unmap host pages");
  }
}

CUresult CheckGrant(const State& state, const MemoryRegion& mapping,
                    const CUmemAccessDesc& grant) {
  int gpu = 0;
  FAKE_CUDA_TRY(Locate(state, grant.location, gpu));
  if (mapping.allocation->rdma_capable && !state.config.rdma_pages_work) {
    return CUDA_ERROR_UNKNOWN;
  }
  if (mapping.location() == kHost || mapping.location() == gpu) {
    return CUDA_SUCCESS;
  }
  if (gpu == kHost) return CUDA_ERROR_NOT_SUPPORTED;
  return state.config.peer_access ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

void Grant(MemoryRegion& mapping, const CUmemAccessDesc& grant) {
  const bool to_host = grant.location.type != CU_MEM_LOCATION_TYPE_DEVICE;
  mapping.grants[to_host ? kHost : grant.location.id] = grant.flags;
  if (to_host) Protect(mapping, grant.flags);
}

}  // namespace

extern "C" {

CUresult cuMemGetAllocationGranularity(
    size_t* granularity, const CUmemAllocationProp* prop,
    CUmemAllocationGranularity_flags /*option*/) {
  return Call("cuMemGetAllocationGranularity", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(Locate(state, prop, gpu));
    return Output(granularity, kGranuleBytes);
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* ptr, size_t size, size_t alignment,
                             CUdeviceptr /*addr*/, Flags flags) {
  return Call("cuMemAddressReserve", [&](State& state) {
    if (!state.config.virtual_memory) return CUDA_ERROR_NOT_SUPPORTED;
    if (ptr == nullptr || !IsWholeGranules(size) ||
        std::popcount(alignment) > 1 || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (size > state.config.max_reservation_bytes) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    auto range = Mmap::Reserve(size, std::max(alignment, kGranuleBytes));
    if (range == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
    *ptr = range->address();
    state.reservations[*ptr] = std::move(range);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
  return Call("cuMemAddressFree", [&](State& state) {
    const auto found = state.reservations.find(ptr);
    if (found == state.reservations.end() || found->second->bytes() != size ||
        FindOverlap(state, ptr, size) != nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    state.reservations.erase(found);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* prop, Flags flags) {
  return Call("cuMemCreate", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(Locate(state, prop, gpu));
    if (handle == nullptr || !IsWholeGranules(size) || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    FAKE_CUDA_TRY(CheckFeatures(state.config, *prop, gpu));
    FAKE_CUDA_TRY(gpu == kHost ? state.config.host_pages_result
                               : state.gpus[gpu].sticky_error);
    const int numa_node = gpu == kHost ? prop->location.id : -1;
    std::shared_ptr<Pages> pages = Pages::Create(state, gpu, size, numa_node);
    if (pages == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
    const bool exportable =
        prop->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    // Move host pages to a file now: at export the CPU may be writing to them.
    if (exportable && gpu == kHost) FAKE_CUDA_TRY(MoveToFile(state, pages));
    *handle = AddAllocation(state, std::move(pages), exportable);
    state.handles[*handle]->rdma_capable =
        prop->allocFlags.gpuDirectRDMACapable != 0;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return Call("cuMemRelease", [&](State& state) {
    const auto found = state.handles.find(handle);
    if (found == state.handles.end()) return CUDA_ERROR_INVALID_VALUE;
    if (--found->second->references == 0) state.handles.erase(found);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle,
                                     void* addr) {
  return Call("cuMemRetainAllocationHandle", [&](State& state) {
    const std::shared_ptr<MemoryRegion> region =
        FindRegion(state, AddressOf(addr));
    if (region == nullptr || region->allocation == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    FAKE_CUDA_TRY(Output(handle, region->allocation->handle));
    ++region->allocation->references;
    state.handles[*handle] = region->allocation;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, Flags flags) {
  return Call("cuMemMap", [&](State& state) {
    const auto found = state.handles.find(handle);
    const Mmap* range = FindReservation(state, ptr);
    if (found == state.handles.end() || size != found->second->pages->bytes() ||
        offset != 0 || flags != 0 || ptr % kGranuleBytes != 0 ||
        range == nullptr || ptr + size > range->address() + range->bytes() ||
        FindOverlap(state, ptr, size) != nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    MemoryRegion mapping = {.kind = MemoryRegion::Kind::kMapping,
                            .address = ptr,
                            .bytes = size,
                            .pages = found->second->pages,
                            .allocation = found->second};
    if (mapping.location() == kHost) FAKE_CUDA_TRY(MapHostPages(mapping));
    AddRegion(state, std::move(mapping));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) {
  return Call("cuMemUnmap", [&](State& state) {
    std::vector<std::shared_ptr<MemoryRegion>> mappings;
    FAKE_CUDA_TRY(FindMappings(state, ptr, size, mappings));
    RemoveRegions(state, mappings);
    for (const auto& mapping : mappings) {
      if (mapping->location() == kHost) UnmapHostPages(*mapping);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size,
                        const CUmemAccessDesc* desc, size_t count) {
  return Call("cuMemSetAccess", [&](State& state) {
    if (desc == nullptr || count == 0) return CUDA_ERROR_INVALID_VALUE;
    const std::span grants(desc, count);
    std::vector<std::shared_ptr<MemoryRegion>> mappings;
    FAKE_CUDA_TRY(FindMappings(state, ptr, size, mappings));
    for (const auto& mapping : mappings) {
      for (const CUmemAccessDesc& grant : grants) {
        FAKE_CUDA_TRY(CheckGrant(state, *mapping, grant));
      }
      if (mapping->location() == kHost) continue;
      std::vector<int> users;
      users.reserve(count);
      for (const CUmemAccessDesc& grant : grants)
        users.push_back(grant.location.id);
      FAKE_CUDA_TRY(CheckPeerLimit(state, mapping->location(), users));
    }
    for (const auto& mapping : mappings) {
      for (const CUmemAccessDesc& grant : grants) Grant(*mapping, grant);
    }
    return CUDA_SUCCESS;
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
