// Device memory and pinned host memory on OpenCL. Both come only in slabs.

#ifndef BERTH_BACKEND_OPENCL_OPENCL_MEMORY_H_
#define BERTH_BACKEND_OPENCL_OPENCL_MEMORY_H_

#include <memory>

#include "backend/backend.h"
#include "backend/opencl/opencl_device.h"

namespace berth::internal::opencl {

std::shared_ptr<MemorySource> MakeDeviceMemory(OpenClDevice& device);

// Pinned memory that kernels can access, but that no other context may use.
// Needs Context::has_host_allocations.
std::shared_ptr<MemorySource> MakeContextHostMemory(OpenClDevice& device);

// Pinned memory in CL_MEM_ALLOC_HOST_PTR buffers, which stay mapped. Kernels
// cannot access it, but a copy in any context can, as ordinary host memory.
std::shared_ptr<MemorySource> MakeMappedHostMemory(OpenClDevice& device);

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_OPENCL_MEMORY_H_
