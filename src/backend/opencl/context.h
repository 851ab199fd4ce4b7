#ifndef BERTH_BACKEND_OPENCL_CONTEXT_H_
#define BERTH_BACKEND_OPENCL_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/opencl/allocation_table.h"
#include "backend/opencl/api.h"
#include "backend/opencl/device_facts.h"

namespace berth::internal::opencl {

// A cl_context, with the memory calls that suit its devices: USM's or SVM's.
// Like a CUDA primary context, it serves every service in the process. It lasts
// until the process ends. Thread-safe.
//
// A platform's USM devices share a context, and so do its integrated SVM
// devices. Any other SVM device has its own, because clSVMAlloc takes no device
// argument: the context alone decides which GPU holds the memory.
class Context {
 public:
  // The context of a usable device from ListDevices.
  static absl::StatusOr<Context*> Of(const DeviceFacts& device);
  // Like Find, in every context of the process.
  static std::optional<AllocationTable::Allocation> FindInAny(
      const void* pointer);

  cl_context handle() const { return handle_; }
  size_t device_count() const { return devices_.size(); }
  bool has_usm() const { return usm_.has_value(); }
  // Whether AllocateHost works.
  bool has_host_allocations() const;
  // The least CL_DEVICE_MAX_MEM_ALLOC_SIZE of the context's devices, which
  // limits the allocations that name no device.
  uint64_t max_allocation_bytes() const;
  const AllocationTable& allocations() const { return allocations_; }

  // Device USM or coarse-grained SVM, which the host must not access.
  absl::StatusOr<void*> AllocateDevice(const DeviceFacts& device,
                                       uint64_t bytes);
  // Host USM or fine-grained SVM, which both the host and kernels access.
  absl::StatusOr<void*> AllocateHost(uint64_t bytes);
  // No command may still be using the memory. With USM it waits for running
  // copy kernels, which count as using every allocation.
  void Free(void* data);
  // The allocation that contains `pointer`. With SVM, only Berth's are found.
  std::optional<AllocationTable::Allocation> Find(const void* pointer) const;

  // Each returns the event of the command that it has enqueued.
  absl::StatusOr<OwnedEvent> EnqueueCopy(cl_command_queue queue,
                                         const Piece& piece) const;
  absl::StatusOr<OwnedEvent> EnqueueZero(cl_command_queue queue,
                                         const Piece& piece) const;

  absl::Status SetPointerArgument(cl_kernel kernel, cl_uint index,
                                  const void* pointer) const;
  // Declares the allocations that `kernel` reaches by addresses in memory.
  absl::Status SetIndirectAllocations(cl_kernel kernel,
                                      std::span<void* const> starts) const;

 private:
  // The entry points of cl_intel_unified_shared_memory.
  struct UsmApi {
    clDeviceMemAllocINTEL_fn allocate_device;
    clHostMemAllocINTEL_fn allocate_host;
    clMemBlockingFreeINTEL_fn free;
    clGetMemAllocInfoINTEL_fn get_info;
    clEnqueueMemcpyINTEL_fn copy;
    clEnqueueMemFillINTEL_fn fill;
    clSetKernelArgMemPointerINTEL_fn set_argument;
  };

  Context() = default;

  absl::Status Create(const DeviceFacts& device);
  absl::Status LoadUsmApi(cl_platform_id platform);
  absl::StatusOr<void*> AllocateSvm(cl_svm_mem_flags flags, uint64_t bytes);

  std::vector<const DeviceFacts*> devices_;
  cl_context handle_ = nullptr;
  std::optional<UsmApi> usm_;
  AllocationTable allocations_;
};

// Like Check, for a call that allocates, where CL_OUT_OF_RESOURCES means that
// memory has run out.
absl::Status CheckAllocation(cl_int result, absl::string_view call);

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_CONTEXT_H_
