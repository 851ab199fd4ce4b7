#include "backend/opencl/kernels.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "opencl_kernel_source.h"

namespace berth::internal::opencl {
namespace {

template <typename Value>
absl::Status SetArgument(cl_kernel kernel, cl_uint index, Value value) {
  return Check(Cl().clSetKernelArg(kernel, index, sizeof(value), &value),
               "clSetKernelArg");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> Kernels::Build(
    const Context& context, const DeviceFacts& device) {
  const char* source = kOpenClKernelSource;
  cl_int result = CL_SUCCESS;
  const OwnedProgram program(Cl().clCreateProgramWithSource(
      context.handle(), 1, &source, nullptr, &result));
  BERTH_RETURN_IF_ERROR(Check(result, "clCreateProgramWithSource"));
  // Some drivers print their compiler's warnings, so -w turns those off.
  result =
      Cl().clBuildProgram(program.get(), 1, &device.id, "-w", nullptr, nullptr);
  if (const absl::Status built = Check(result, "clBuildProgram"); !built.ok()) {
    constexpr size_t kMaxLogBytes = 500;
    const std::string log = ReadText(Cl().clGetProgramBuildInfo, program.get(),
                                     device.id, CL_PROGRAM_BUILD_LOG);
    return absl::Status(
        built.code(),
        absl::StrCat(built.message(), " ", log.substr(0, kMaxLogBytes)));
  }
  auto kernels = std::make_unique<Kernels>(context);
  BERTH_ASSIGN_OR_RETURN(
      kernels->copy_, CreateKernel(program.get(), "berth_copy_tiles", device));
  BERTH_ASSIGN_OR_RETURN(
      kernels->uniform_,
      CreateKernel(program.get(), "berth_fill_uniform", device));
  return kernels;
}

absl::StatusOr<Kernels::Kernel> Kernels::CreateKernel(
    cl_program program, const char* name, const DeviceFacts& device) {
  cl_int result = CL_SUCCESS;
  Kernel kernel = {OwnedKernel(Cl().clCreateKernel(program, name, &result))};
  BERTH_RETURN_IF_ERROR(Check(result, "clCreateKernel"));
  // A CPU runs a group's work-items one after another, so it is fastest when a
  // single work-item walks through memory in order.
  if (device.is_cpu) return kernel;
  BERTH_RETURN_IF_ERROR(
      Check(ReadInfo(kernel.group_size, Cl().clGetKernelWorkGroupInfo,
                     kernel.handle.get(), device.id, CL_KERNEL_WORK_GROUP_SIZE),
            "clGetKernelWorkGroupInfo"));
  // Enough to copy 4 KiB with one load in each work-item.
  constexpr size_t kGpuGroupSize = 256;
  kernel.group_size = std::min(kernel.group_size, kGpuGroupSize);
  return kernel;
}

absl::StatusOr<OwnedEvent> Kernels::EnqueueCopy(
    cl_command_queue queue, std::span<const Tile> tiles,
    std::span<void* const> allocations) {
  cl_kernel kernel = copy_.handle.get();
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(context_.SetPointerArgument(kernel, 0, tiles.data()));
  BERTH_RETURN_IF_ERROR(context_.SetIndirectAllocations(kernel, allocations));
  return Launch(queue, copy_, tiles.size());
}

absl::StatusOr<OwnedEvent> Kernels::EnqueueUniform(
    cl_command_queue queue, const backend::UniformFill& fill) {
  const cl_ulong words =
      fill.count * (fill.type == backend::UniformFill::Type::kDouble ? 2 : 1);
  cl_kernel kernel = uniform_.handle.get();
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(context_.SetPointerArgument(kernel, 0, fill.to));
  BERTH_RETURN_IF_ERROR(SetArgument<cl_ulong>(kernel, 1, words));
  BERTH_RETURN_IF_ERROR(SetArgument<cl_ulong>(kernel, 2, fill.seed));
  BERTH_RETURN_IF_ERROR(SetArgument<cl_ulong>(kernel, 3, fill.offset));
  BERTH_RETURN_IF_ERROR(
      SetArgument(kernel, 4, static_cast<cl_uint>(fill.type)));
  // Each work-item writes four words at a time, and loops if there are more.
  constexpr uint64_t kMaxWorkItems = uint64_t{1} << 22;
  return Launch(
      queue, uniform_,
      std::min<uint64_t>(words / 4, kMaxWorkItems) / uniform_.group_size + 1);
}

absl::StatusOr<OwnedEvent> Kernels::Launch(cl_command_queue queue,
                                           const Kernel& kernel,
                                           size_t groups) {
  const size_t work_items = groups * kernel.group_size;
  cl_event event = nullptr;
  BERTH_RETURN_IF_ERROR(
      Check(Cl().clEnqueueNDRangeKernel(queue, kernel.handle.get(), 1, nullptr,
                                        &work_items, &kernel.group_size, 0,
                                        nullptr, &event),
            "clEnqueueNDRangeKernel"));
  return OwnedEvent(event);
}

}  // namespace berth::internal::opencl
