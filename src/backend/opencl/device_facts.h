// Lists the devices of every OpenCL platform, without creating a context.

#ifndef BERTH_BACKEND_OPENCL_DEVICE_FACTS_H_
#define BERTH_BACKEND_OPENCL_DEVICE_FACTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/opencl/api.h"
#include "berth/properties.h"

namespace berth::internal::opencl {

// What the driver reports about one device.
struct DeviceFacts {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  // Unimplemented if the device has neither USM nor SVM. Another error means
  // that the platform is broken; this entry then stands for all its devices.
  absl::Status usable;
  // Of the capabilities, only `dtypes` is set.
  DeviceProperties properties;

  bool is_gpu = false;
  bool is_cpu = false;
  bool is_intel = false;
  // Whether Berth uses Intel's unified shared memory (USM) on this device,
  // rather than shared virtual memory (SVM).
  bool has_usm = false;
  // Whether its kernels can access host allocations: host USM, or fine-grained
  // SVM buffers.
  bool accesses_host_allocations = false;
  // Whether its memory is the host's, as on a CPU or an integrated GPU.
  bool is_integrated = false;
  bool has_priority_hints = false;
  uint64_t max_allocation_bytes = 0;
};

// The devices by ordinal: first the usable GPUs, then the other usable devices,
// then the rest, each in the loader's order. The first call loads the drivers,
// and its result stands until the process ends. Thread-safe.
const absl::StatusOr<std::vector<DeviceFacts>>& ListDevices();

// FailedPrecondition in a child that was forked after the drivers were loaded,
// as the child lacks their threads.
absl::Status CheckDriversAreUsable();

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_DEVICE_FACTS_H_
