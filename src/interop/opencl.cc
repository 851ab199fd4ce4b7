#include "berth/opencl.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backend/opencl/opencl_processor.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth::opencl {
namespace {

using internal::opencl::OpenClDevice;

absl::StatusOr<OpenClDevice*> HardwareOf(const internal::DeviceInfo& device) {
  if (const auto* processor = dynamic_cast<internal::opencl::OpenClProcessor*>(
          device.processor.get()))
    return &processor->device();
  return absl::InvalidArgumentError(absl::StrCat(
      device.name, " is a ", device.backend_name(), " device, not opencl"));
}

absl::StatusOr<OpenClDevice*> HardwareOf(const Device& device) {
  BERTH_ASSIGN_OR_RETURN(const auto handle, internal::Access::HandleOf(device));
  return HardwareOf(handle->info);
}

}  // namespace

absl::StatusOr<cl_context> ContextOf(const Device& device) {
  BERTH_ASSIGN_OR_RETURN(const OpenClDevice* hardware, HardwareOf(device));
  return hardware->context().handle();
}

absl::StatusOr<cl_device_id> DeviceIdOf(const Device& device) {
  BERTH_ASSIGN_OR_RETURN(const OpenClDevice* hardware, HardwareOf(device));
  return hardware->facts().id;
}

absl::StatusOr<cl_command_queue> QueueOf(const Stream& stream) {
  BERTH_ASSIGN_OR_RETURN(const OpenClDevice* hardware,
                         HardwareOf(internal::Access::HandleOf(stream)->info));
  return hardware->QueueFor(stream.handle());
}

absl::Status SetKernelArg(const Device& device, cl_kernel kernel, cl_uint index,
                          const void* pointer) {
  BERTH_ASSIGN_OR_RETURN(const OpenClDevice* hardware, HardwareOf(device));
  // A GPU would fault on any other address, long after this call. OpenCL cannot
  // look up the application's own SVM.
  const internal::opencl::Context& context = hardware->context();
  if (pointer != nullptr && !context.Find(pointer) &&
      (context.has_usm() || internal::opencl::Context::FindInAny(pointer))) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%p is not memory of the context of opencl:%d", pointer,
                        device.properties().ordinal));
  }
  absl::Status status = context.SetPointerArgument(kernel, index, pointer);
  if (!absl::IsInternal(status)) return status;
  return absl::InvalidArgumentError(
      absl::StrCat("argument ", index, ": ", status.message()));
}

}  // namespace berth::opencl
