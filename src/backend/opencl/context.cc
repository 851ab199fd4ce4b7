#include "backend/opencl/context.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "core/status_macros.h"

namespace berth::internal::opencl {
namespace {

bool ShareContext(const DeviceFacts& a, const DeviceFacts& b) {
  if (a.id == b.id) return true;
  return a.platform == b.platform && a.usable.ok() && b.usable.ok() &&
         a.has_usm == b.has_usm &&
         (a.has_usm || (a.is_integrated && b.is_integrated));
}

struct ContextRegistry {
  static ContextRegistry& Get() {
    static auto* const registry = new ContextRegistry();
    return *registry;
  }

  std::mutex mutex;
  std::map<const DeviceFacts*, Context*> by_device;
};

}  // namespace

absl::StatusOr<Context*> Context::Of(const DeviceFacts& device) {
  auto& [mutex, by_device] = ContextRegistry::Get();
  const std::lock_guard lock(mutex);
  if (!by_device.contains(&device)) {
    std::unique_ptr<Context> made(new Context());
    BERTH_RETURN_IF_ERROR(made->Create(device));
    Context* const context = made.release();
    for (const DeviceFacts* member : context->devices_)
      by_device[member] = context;
  }
  return by_device[&device];
}

std::optional<AllocationTable::Allocation> Context::FindInAny(
    const void* pointer) {
  auto& [mutex, by_device] = ContextRegistry::Get();
  const std::lock_guard lock(mutex);
  for (const auto& [device, context] : by_device) {
    if (const auto found = context->Find(pointer)) return found;
  }
  return std::nullopt;
}

absl::Status Context::Create(const DeviceFacts& device) {
  if (device.has_usm) BERTH_RETURN_IF_ERROR(LoadUsmApi(device.platform));
  std::vector<cl_device_id> ids;
  for (const DeviceFacts& other : *ListDevices()) {
    if (!ShareContext(device, other)) continue;
    devices_.push_back(&other);
    ids.push_back(other.id);
  }
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM,
      reinterpret_cast<cl_context_properties>(device.platform), 0};
  cl_int result = CL_SUCCESS;
  handle_ =
      Cl().clCreateContext(properties.data(), static_cast<cl_uint>(ids.size()),
                           ids.data(), nullptr, nullptr, &result);
  return Check(result, "clCreateContext");
}

absl::Status Context::LoadUsmApi(cl_platform_id platform) {
  absl::Status status;
  const auto find = [&]<typename Function>(const char* name, Function& found) {
    found = reinterpret_cast<Function>(
        Cl().clGetExtensionFunctionAddressForPlatform(platform, name));
    if (found == nullptr)
      status = absl::InternalError(absl::StrCat("the driver lacks ", name));
  };
  UsmApi& usm = usm_.emplace();
  find("clDeviceMemAllocINTEL", usm.allocate_device);
  find("clHostMemAllocINTEL", usm.allocate_host);
  find("clMemBlockingFreeINTEL", usm.free);
  find("clGetMemAllocInfoINTEL", usm.get_info);
  find("clEnqueueMemcpyINTEL", usm.copy);
  find("clEnqueueMemFillINTEL", usm.fill);
  find("clSetKernelArgMemPointerINTEL", usm.set_argument);
  return status;
}

bool Context::has_host_allocations() const {
  return std::ranges::all_of(devices_, &DeviceFacts::accesses_host_allocations);
}

uint64_t Context::max_allocation_bytes() const {
  return std::ranges::min(devices_, {}, &DeviceFacts::max_allocation_bytes)
      ->max_allocation_bytes;
}

absl::StatusOr<void*> Context::AllocateDevice(const DeviceFacts& device,
                                              uint64_t bytes) {
  void* data = nullptr;
  if (usm_) {
    cl_int result = CL_SUCCESS;
    data = usm_->allocate_device(handle_, device.id, nullptr, bytes,
                                 /*alignment=*/0, &result);
    BERTH_RETURN_IF_ERROR(CheckAllocation(result, "clDeviceMemAllocINTEL"));
  } else {
    BERTH_ASSIGN_OR_RETURN(data, AllocateSvm(0, bytes));
  }
  allocations_.Add({Extent::Of(data, bytes), device.properties.ordinal});
  return data;
}

absl::StatusOr<void*> Context::AllocateHost(uint64_t bytes) {
  void* data = nullptr;
  if (usm_) {
    cl_int result = CL_SUCCESS;
    data =
        usm_->allocate_host(handle_, nullptr, bytes, /*alignment=*/0, &result);
    BERTH_RETURN_IF_ERROR(CheckAllocation(result, "clHostMemAllocINTEL"));
  } else {
    BERTH_ASSIGN_OR_RETURN(data,
                           AllocateSvm(CL_MEM_SVM_FINE_GRAIN_BUFFER, bytes));
  }
  allocations_.Add({Extent::Of(data, bytes)});
  return data;
}

absl::StatusOr<void*> Context::AllocateSvm(cl_svm_mem_flags flags,
                                           uint64_t bytes) {
  void* const data = Cl().clSVMAlloc(handle_, CL_MEM_READ_WRITE | flags, bytes,
                                     /*alignment=*/0);
  if (data != nullptr) return data;
  // The call gives no error code, and its arguments are valid.
  return absl::ResourceExhaustedError("clSVMAlloc failed");
}

void Context::Free(void* data) {
  allocations_.Remove(data);
  if (usm_) {
    usm_->free(handle_, data);
  } else {
    Cl().clSVMFree(handle_, data);
  }
}

std::optional<AllocationTable::Allocation> Context::Find(
    const void* pointer) const {
  if (!usm_) return allocations_.Find(pointer);
  void* start = nullptr;
  size_t bytes = 0;
  cl_device_id owner = nullptr;
  ReadInfo(start, usm_->get_info, handle_, pointer,
           CL_MEM_ALLOC_BASE_PTR_INTEL);
  if (start == nullptr) return std::nullopt;
  ReadInfo(bytes, usm_->get_info, handle_, pointer, CL_MEM_ALLOC_SIZE_INTEL);
  ReadInfo(owner, usm_->get_info, handle_, pointer, CL_MEM_ALLOC_DEVICE_INTEL);
  const auto device = std::ranges::find(devices_, owner, &DeviceFacts::id);
  return AllocationTable::Allocation{
      Extent::Of(start, bytes),
      device == devices_.end() ? -1 : (*device)->properties.ordinal};
}

absl::StatusOr<OwnedEvent> Context::EnqueueCopy(cl_command_queue queue,
                                                const Piece& piece) const {
  cl_event event = nullptr;
  const auto copy = usm_ ? usm_->copy : Cl().clEnqueueSVMMemcpy;
  BERTH_RETURN_IF_ERROR(
      Check(copy(queue, /*blocking=*/CL_FALSE, piece.to, piece.from,
                 piece.bytes, 0, nullptr, &event),
            usm_ ? "clEnqueueMemcpyINTEL" : "clEnqueueSVMMemcpy"));
  return OwnedEvent(event);
}

absl::StatusOr<OwnedEvent> Context::EnqueueZero(cl_command_queue queue,
                                                const Piece& piece) const {
  // Drivers fill faster with a wide pattern. Its size must divide the address
  // and the length, and at most match the widest type, which has 64 bytes or
  // more.
  static constexpr std::array<std::byte, 64> kZeros = {};
  const size_t pattern_bytes =
      size_t{1} << std::countr_zero(AddressOf(piece.to) | piece.bytes |
                                    kZeros.size());
  cl_event event = nullptr;
  const auto fill = usm_ ? usm_->fill : Cl().clEnqueueSVMMemFill;
  BERTH_RETURN_IF_ERROR(
      Check(fill(queue, piece.to, kZeros.data(), pattern_bytes, piece.bytes, 0,
                 nullptr, &event),
            usm_ ? "clEnqueueMemFillINTEL" : "clEnqueueSVMMemFill"));
  return OwnedEvent(event);
}

absl::Status Context::SetPointerArgument(cl_kernel kernel, cl_uint index,
                                         const void* pointer) const {
  const auto set = usm_ ? usm_->set_argument : Cl().clSetKernelArgSVMPointer;
  return Check(
      set(kernel, index, pointer),
      usm_ ? "clSetKernelArgMemPointerINTEL" : "clSetKernelArgSVMPointer");
}

absl::Status Context::SetIndirectAllocations(
    cl_kernel kernel, std::span<void* const> starts) const {
  const auto set = [kernel](cl_kernel_exec_info name, const auto* values,
                            size_t count) {
    return Check(
        Cl().clSetKernelExecInfo(kernel, name, count * sizeof(*values), values),
        "clSetKernelExecInfo");
  };
  if (!usm_)
    return set(CL_KERNEL_EXEC_INFO_SVM_PTRS, starts.data(), starts.size());
  // The extension allows a list too, but Intel's runtime for CPUs refuses to
  // launch a kernel that has only the list.
  const cl_bool yes = CL_TRUE;
  BERTH_RETURN_IF_ERROR(
      set(CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL, &yes, 1));
  return set(CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL, &yes, 1);
}

absl::Status CheckAllocation(cl_int result, absl::string_view call) {
  absl::Status status = Check(result, call);
  if (result != CL_OUT_OF_RESOURCES) return status;
  return absl::ResourceExhaustedError(status.message());
}

}  // namespace berth::internal::opencl
