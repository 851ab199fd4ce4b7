#include <berth/opencl.h>

#include <map>
#include <mutex>
#include <string>

#include "collatz.h"

namespace {

constexpr char kSource[] = R"(
kernel void collatz(global uint* numbers) {
  ulong number = numbers[get_global_id(0)];
  uint steps = 0;
  for (; number > 1; ++steps)
    number = number % 2 == 0 ? number / 2 : 3 * number + 1;
  numbers[get_global_id(0)] = steps;
})";

absl::Status CheckOpenCl(cl_int result) {
  if (result == CL_SUCCESS) return absl::OkStatus();
  return absl::InternalError("OpenCL error " + std::to_string(result));
}

struct Launcher {
  cl_command_queue queue;
  cl_kernel kernel;
};

absl::StatusOr<Launcher> MakeLauncher(const berth::Device& device) {
  const auto context = berth::opencl::ContextOf(device);
  if (!context.ok()) return context.status();
  cl_device_id id = *berth::opencl::DeviceIdOf(device);
  const char* source = kSource;
  cl_int result = CL_SUCCESS;
  cl_program program =
      clCreateProgramWithSource(*context, 1, &source, nullptr, &result);
  if (result != CL_SUCCESS) return CheckOpenCl(result);
  Launcher launcher = {};
  result = clBuildProgram(program, 1, &id, "", nullptr, nullptr);
  if (result == CL_SUCCESS)
    launcher.kernel = clCreateKernel(program, "collatz", &result);
  clReleaseProgram(program);
  if (result == CL_SUCCESS) {
    launcher.queue =
        clCreateCommandQueueWithProperties(*context, id, nullptr, &result);
  }
  if (result != CL_SUCCESS) return CheckOpenCl(result);
  return launcher;
}

}  // namespace

absl::StatusOr<berth::StreamView> LaunchCollatzOnOpenCl(
    const berth::Device& device, std::span<uint32_t> numbers) {
  // A kernel holds its arguments, so one thread at a time may launch it.
  static std::mutex mutex;
  static auto* const launchers = new std::map<int, absl::StatusOr<Launcher>>();
  const std::lock_guard lock(mutex);
  const auto [entry, added] =
      launchers->try_emplace(device.properties().ordinal);
  if (added) entry->second = MakeLauncher(device);
  if (!entry->second.ok()) return entry->second.status();
  const auto [queue, kernel] = *entry->second;

  const size_t count = numbers.size();
  absl::Status status =
      berth::opencl::SetKernelArg(device, kernel, 0, numbers.data());
  if (status.ok()) {
    status = CheckOpenCl(clEnqueueNDRangeKernel(
        queue, kernel, 1, nullptr, &count, nullptr, 0, nullptr, nullptr));
  }
  if (!status.ok()) return status;
  return berth::opencl::ViewOf(queue);
}
