// What never changes about a device.

#ifndef BERTH_PROPERTIES_H_
#define BERTH_PROPERTIES_H_

#include <compare>
#include <cstdint>
#include <string>

namespace berth {

// 0.0 on devices that are not CUDA GPUs.
struct ComputeCapability {
  int major = 0;
  int minor = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads `<=>`.
  friend auto operator<=>(ComputeCapability, ComputeCapability) = default;
};

// What a device and its driver can do, as found when the service started.
struct Capabilities {
  // The heap maps pages on demand. Without this it is made of slabs.
  bool virtual_memory = false;
  // The same, for the pinned pool.
  bool pinned_virtual_memory = false;
  // The driver takes many copies in one call.
  bool batch_copy = false;
  // The copy kernel is allowed, and passed its trial.
  bool copy_kernel = false;
  // AllocationKind::kShareable is available.
  bool shareable_memory = false;
  // `After` and RecordUse accept CUDA streams and events.
  bool cuda_streams = false;
  // The CPU can read and write this device's memory.
  bool host_addressable = false;
};

struct DeviceProperties {
  // "cuda" or "cpu".
  std::string backend = {};
  // The driver's own number, for cudaSetDevice. Devices cut from one GPU share
  // it, and all that follows.
  int ordinal = 0;
  std::string name = {};
  // Empty where there is none.
  std::string uuid = {};
  std::string pci_address = {};
  // -1 where it is not known.
  int numa_node = -1;
  int multiprocessors = 0;
  ComputeCapability compute_capability = {};
  // The hardware's memory. DeviceLoad::total_bytes is this device's share.
  uint64_t physical_bytes = 0;
  Capabilities capabilities = {};
};

}  // namespace berth

#endif  // BERTH_PROPERTIES_H_
