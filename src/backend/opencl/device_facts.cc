#include "backend/opencl/device_facts.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "backend/dtypes.h"
#include "backend/opencl/signal_handlers.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "core/thread.h"

namespace berth::internal::opencl {
namespace {

constexpr cl_uint kIntelVendorId = 0x8086;

// Zero if the device does not know `name`, as when its OpenCL is too old.
template <typename Value>
Value DeviceInfo(cl_device_id device, cl_device_info name) {
  Value value = {};
  ReadInfo(value, Cl().clGetDeviceInfo, device, name);
  return value;
}

std::string ReadUuid(cl_device_id device) {
  const auto uuid = DeviceInfo<std::array<char, CL_UUID_SIZE_KHR>>(
      device, CL_DEVICE_UUID_KHR);
  std::string text = absl::BytesToHexString({uuid.data(), uuid.size()});
  for (const size_t dash : {20, 16, 12, 8}) text.insert(dash, 1, '-');
  return text;
}

std::string ReadPciAddress(cl_device_id device) {
  const auto pci = DeviceInfo<cl_device_pci_bus_info_khr>(
      device, CL_DEVICE_PCI_BUS_INFO_KHR);
  return absl::StrFormat("%04X:%02X:%02X.%X", pci.pci_domain, pci.pci_bus,
                         pci.pci_device, pci.pci_function);
}

DeviceProperties ReadProperties(cl_device_id id,
                                const std::set<std::string>& extensions) {
  DeviceProperties properties = {
      .backend = "opencl",
      .name = ReadText(Cl().clGetDeviceInfo, id, CL_DEVICE_NAME),
      .multiprocessors = static_cast<int>(
          DeviceInfo<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS)),
      .physical_bytes = DeviceInfo<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE),
  };
  absl::StripAsciiWhitespace(&properties.name);
  if (extensions.contains("cl_khr_device_uuid")) properties.uuid = ReadUuid(id);
  if (extensions.contains("cl_khr_pci_bus_info"))
    properties.pci_address = ReadPciAddress(id);
  auto& dtypes = properties.capabilities.dtypes;
  dtypes = DTypesWith(extensions.contains("cl_khr_fp16"),
                      /*native_bfloat16=*/false);
  if (!extensions.contains("cl_khr_fp64")) {
    dtypes.erase(DType::kFloat64);
    dtypes.erase(DType::kComplex128);
  }
  return properties;
}

DeviceFacts ReadFacts(cl_platform_id platform, cl_device_id id) {
  const std::set<std::string> extensions =
      absl::StrSplit(ReadText(Cl().clGetDeviceInfo, id, CL_DEVICE_EXTENSIONS),
                     ' ', absl::SkipEmpty());
  const auto has_usm = [&](cl_device_info kind) {
    return extensions.contains("cl_intel_unified_shared_memory") &&
           (DeviceInfo<cl_bitfield>(id, kind) &
            CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL) != 0;
  };
  const auto svm = DeviceInfo<cl_bitfield>(id, CL_DEVICE_SVM_CAPABILITIES);
  const auto type = DeviceInfo<cl_device_type>(id, CL_DEVICE_TYPE);

  DeviceFacts facts;
  facts.platform = platform;
  facts.id = id;
  facts.properties = ReadProperties(id, extensions);
  facts.is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0;
  // Some simulators report every type at once.
  facts.is_gpu = (type & CL_DEVICE_TYPE_GPU) != 0 && !facts.is_cpu;
  facts.is_intel =
      DeviceInfo<cl_uint>(id, CL_DEVICE_VENDOR_ID) == kIntelVendorId;
  facts.has_usm = has_usm(CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL);
  facts.accesses_host_allocations =
      facts.has_usm ? has_usm(CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL)
                    : (svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0;
  facts.is_integrated =
      DeviceInfo<cl_bool>(id, CL_DEVICE_HOST_UNIFIED_MEMORY) != CL_FALSE;
  facts.has_priority_hints = extensions.contains("cl_khr_priority_hints");
  facts.max_allocation_bytes =
      DeviceInfo<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  if (!facts.has_usm && (svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) == 0) {
    facts.usable = absl::UnimplementedError(
        "it has neither unified shared memory nor shared virtual memory, so "
        "its buffers have no addresses");
  }
  return facts;
}

absl::StatusOr<std::vector<cl_device_id>> DevicesOf(cl_platform_id platform) {
  cl_uint count = 0;
  const cl_int result =
      Cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count);
  std::vector<cl_device_id> ids;
  if (result == CL_DEVICE_NOT_FOUND) return ids;
  BERTH_RETURN_IF_ERROR(Check(result, "clGetDeviceIDs"));
  if (count == 0) return ids;
  ids.resize(count);
  BERTH_RETURN_IF_ERROR(Check(Cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL,
                                                  count, ids.data(), nullptr),
                              "clGetDeviceIDs"));
  return ids;
}

DeviceFacts BrokenPlatform(cl_platform_id platform, absl::Status error) {
  DeviceFacts facts;
  facts.usable = std::move(error);
  facts.properties.name =
      ReadText(Cl().clGetPlatformInfo, platform, CL_PLATFORM_NAME);
  // It may have GPUs, so `auto` must not pass over it in silence.
  facts.is_gpu = true;
  return facts;
}

absl::StatusOr<std::vector<DeviceFacts>> ReadAllDevices() {
  // Block signals, so that the drivers' new threads never handle any.
  const SignalsBlocked blocked;
  const SignalHandlersKept kept;
  BERTH_RETURN_IF_ERROR(LoadApi());
  cl_uint count = 0;
  const cl_int result = Cl().clGetPlatformIDs(0, nullptr, &count);
  if (result != CL_PLATFORM_NOT_FOUND_KHR)
    BERTH_RETURN_IF_ERROR(Check(result, "clGetPlatformIDs"));
  if (count == 0)
    return absl::NotFoundError(
        "no OpenCL driver is installed, or none could be loaded");
  std::vector<cl_platform_id> platforms(count);
  BERTH_RETURN_IF_ERROR(
      Check(Cl().clGetPlatformIDs(count, platforms.data(), nullptr),
            "clGetPlatformIDs"));

  std::vector<DeviceFacts> devices;
  for (cl_platform_id platform : platforms) {
    const absl::StatusOr<std::vector<cl_device_id>> ids = DevicesOf(platform);
    if (!ids.ok()) {
      devices.push_back(BrokenPlatform(platform, ids.status()));
      continue;
    }
    for (cl_device_id id : *ids) devices.push_back(ReadFacts(platform, id));
  }
  std::ranges::stable_sort(devices, {}, [](const DeviceFacts& device) {
    return std::pair(!device.usable.ok(), !device.is_gpu);
  });
  int ordinal = 0;
  for (DeviceFacts& device : devices) device.properties.ordinal = ordinal++;
  return devices;
}

struct LoadedDrivers {
  // Never destroyed, since a static Service can outlive any other static.
  static const LoadedDrivers& Get() {
    static const auto* const loaded = [] {
      WatchForks();
      return new LoadedDrivers();
    }();
    return *loaded;
  }

  ForkDetector fork_detector;
  absl::StatusOr<std::vector<DeviceFacts>> devices = ReadAllDevices();
};

}  // namespace

const absl::StatusOr<std::vector<DeviceFacts>>& ListDevices() {
  return LoadedDrivers::Get().devices;
}

absl::Status CheckDriversAreUsable() {
  if (!LoadedDrivers::Get().fork_detector.forked()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "OpenCL cannot be used in a process that was forked after its drivers "
      "were loaded");
}

}  // namespace berth::internal::opencl
