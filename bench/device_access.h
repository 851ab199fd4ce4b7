#ifndef BERTH_BENCH_DEVICE_ACCESS_H_
#define BERTH_BENCH_DEVICE_ACCESS_H_

#include <cstddef>
#include <cstring>

#include "absl/status/status.h"

namespace berth::bench {

// Reads and writes device memory without Berth, to set up and check data. Calls
// are synchronous. This base class works for the cpu back end.
class DeviceAccess {
 public:
  virtual ~DeviceAccess() = default;

  virtual absl::Status Write(std::byte* device, const std::byte* host,
                             size_t bytes) const {
    std::memcpy(device, host, bytes);
    return absl::OkStatus();
  }
  virtual absl::Status Read(std::byte* host, const std::byte* device,
                            size_t bytes) const {
    std::memcpy(host, device, bytes);
    return absl::OkStatus();
  }
  virtual absl::Status Zero(std::byte* device, size_t bytes) const {
    std::memset(device, 0, bytes);
    return absl::OkStatus();
  }
};

inline const DeviceAccess kHostAccess;

}  // namespace berth::bench

#endif  // BERTH_BENCH_DEVICE_ACCESS_H_
