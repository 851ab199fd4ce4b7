// What never changes about a device.

#ifndef BERTH_PROPERTIES_H_
#define BERTH_PROPERTIES_H_

#include <compare>
#include <cstdint>
#include <map>
#include <string>

namespace berth {

// 0.0 on devices that are not CUDA GPUs.
struct ComputeCapability {
  int major = 0;
  int minor = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads `<=>`.
  friend auto operator<=>(ComputeCapability, ComputeCapability) = default;
};

// It can gain values, so give a switch on it a default.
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
  // By way of a wider type.
  kEmulated,
  kNative,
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
  // AllocationKind::kShareable, and sharing it between processes.
  bool shareable_memory = false;
  // Stream, Event, Device::Submit, `after` and RecordUse.
  bool streams = false;
  // The CPU can read and write this device's memory.
  bool host_addressable = false;
  // Graph::Capture.
  bool graphs = false;
  // Generator::Uniform.
  bool uniform_fill = false;
  // Service::Pin, and the same with `read_only`.
  bool pinning = false;
  bool read_only_pinning = false;
  // It has a direct link to some other device of the machine.
  bool peer_access = false;
  // A network card can reach its memory.
  bool gpudirect_rdma = false;
  // That, and the kernel has the module through which storage can.
  bool gpudirect_storage = false;
  // The kinds of allocation that a network library can register.
  bool registrable_pooled = false;
  bool registrable_shareable = false;
  bool registrable_dedicated = false;
  // Those that are absent are kNone.
  std::map<DType, Support> dtypes = {};
  // It reads and writes pageable host memory directly, so a HostBuf that owns
  // its memory is copied without staging.
  bool coherent_host_memory = false;
  // Why features are off, by the name of their member above. The text is for
  // people. A back end need not give a reason for each.
  std::map<std::string, std::string> off_reasons = {};

  Support SupportFor(DType dtype) const {
    const auto found = dtypes.find(dtype);
    return found == dtypes.end() ? Support::kNone : found->second;
  }
};

struct DeviceProperties {
  // "cuda", "cpu", or the name of a back end of the application's.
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
