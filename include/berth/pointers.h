// Types for the calls that take raw addresses: Service::Locate and
// Service::Pin.

#ifndef BERTH_POINTERS_H_
#define BERTH_POINTERS_H_

#include <cstdint>
#include <string>

namespace berth {

enum class MemoryKind : uint8_t { kOrdinary, kPinned, kDevice };

// What Service::Locate knows of an address.
struct PointerInfo {
  MemoryKind kind = MemoryKind::kOrdinary;
  // Whether the address is in one of this service's pools, or was pinned by
  // Service::Pin. The address need not be in a live buffer.
  bool ours = false;
  // The remaining members are set only for kDevice. `device` is the index for
  // Service::device(). For memory that another library allocated, `device` is
  // the service's first device on the same GPU, or -1 if there is none.
  int device = -1;
  // As in DeviceProperties.
  std::string backend = {};
  int ordinal = -1;
};

struct PinFlags {
  // Needed for pages that cannot be written, such as those of a file that is
  // mapped read-only. The elements must then be const.
  bool read_only = false;
};

}  // namespace berth

#endif  // BERTH_POINTERS_H_
