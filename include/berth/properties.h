// The fixed properties and capabilities of a device.

#ifndef BERTH_PROPERTIES_H_
#define BERTH_PROPERTIES_H_

#include <compare>
#include <cstdint>
#include <map>
#include <string>

namespace berth {

// A CUDA compute capability. It is 0.0 on devices that are not CUDA GPUs.
struct ComputeCapability {
  int major = 0;
  int minor = 0;

  friend auto operator<=>(ComputeCapability, ComputeCapability) = default;
};

// Later releases may add values, so give a switch on this enum a default.
enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

// How a device computes with a type. Any type can be stored and copied.
enum class Support : uint8_t {
  kNone,
  // Computed by converting to a wider type.
  kEmulated,
  kNative,
};

// What a device and its driver can do, as found when the service started.
struct Capabilities {
  // Device memory is mapped page by page, on demand, with the virtual memory
  // API. Otherwise it is allocated in large blocks (slabs), as by cuMemAlloc,
  // and AllocationKind::kSpillable is not supported.
  bool virtual_memory = false;
  // Like `virtual_memory`, for the pool of pinned host memory.
  bool pinned_virtual_memory = false;
  // The driver accepts many copies in one call, as cuMemcpyBatchAsync does.
  bool batch_copy = false;
  // Options::copy_kernel is set, and the kernel passed its self-test.
  bool copy_kernel = false;
  // AllocationKind::kShareable and <berth/sharing.h> are supported.
  bool shareable_memory = false;
  // Stream, Event, Device::Submit, `after` and RecordUse are supported.
  bool streams = false;
  // The CPU can read and write this device's memory.
  bool host_addressable = false;
  // Graph::Capture is supported.
  bool graphs = false;
  // Generator::Uniform is supported.
  bool uniform_fill = false;
  // Service::Pin is supported, without and with PinFlags::read_only.
  bool pinning = false;
  bool read_only_pinning = false;
  // The device has peer access to at least one other device in the machine.
  bool peer_access = false;
  // A network card can access the device's memory directly.
  bool gpudirect_rdma = false;
  // `gpudirect_rdma` is true, and the nvidia-fs kernel module is loaded.
  bool gpudirect_storage = false;
  // For each AllocationKind, whether a network library can register buffers of
  // that kind for RDMA.
  bool registrable_pooled = false;
  bool registrable_shareable = false;
  bool registrable_dedicated = false;
  // How the device computes with each type. Absent types are Support::kNone.
  std::map<DType, Support> dtypes = {};
  // The device accesses pageable host memory directly, so a HostBuf that owns
  // its memory is copied without staging.
  bool coherent_host_memory = false;
  // Why features are off, keyed by the name of the member above. The text is
  // for people to read. A back end need not give a reason for every feature.
  std::map<std::string, std::string> off_reasons = {};

  Support SupportFor(DType dtype) const {
    const auto found = dtypes.find(dtype);
    return found == dtypes.end() ? Support::kNone : found->second;
  }
};

struct DeviceProperties {
  // "cuda", "opencl", "cpu", or a back end that the application registered.
  std::string backend = {};
  // The driver's device number, for cudaSetDevice. When one GPU is split into
  // several devices, those devices share `ordinal` and all the members below.
  int ordinal = 0;
  std::string name = {};
  // `uuid` and `pci_address` are empty if the device has no such identifier.
  std::string uuid = {};
  std::string pci_address = {};
  // -1 if unknown.
  int numa_node = -1;
  int multiprocessors = 0;
  ComputeCapability compute_capability = {};
  // The whole GPU's memory. DeviceLoad::total_bytes is the part that belongs to
  // this device.
  uint64_t physical_bytes = 0;
  Capabilities capabilities = {};
};

}  // namespace berth

#endif  // BERTH_PROPERTIES_H_
