#ifndef BERTH_ACTORS_DEVICE_INFO_H_
#define BERTH_ACTORS_DEVICE_INFO_H_

#include <cstdint>
#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/registry.h"
#include "berth/internal/fork_detector.h"

namespace berth::internal {

// The constant properties of a device, or of the pinned pool.
struct DeviceInfo {
  bool is_host() const { return index < 0; }
  // The index by which the placement actor knows this device or pinned pool.
  int slot() const { return is_host() ? 0 : index; }
  const char* backend_name() const { return backend->identity.name.c_str(); }
  // Whether this process is a forked child, which must not use the device.
  bool forked() const { return fork.forked(); }

  // The ID, unique within the process, of the Service that opened the device.
  uint64_t service = 0;
  // The name used in error messages: "device 2" or "pinned memory".
  std::string name = {};
  // These three are -1 or null for the pinned pool. `backend` is never freed.
  int index = -1;
  std::shared_ptr<Processor> processor = nullptr;
  const RegisteredBackend* backend = nullptr;
  ForkDetector fork = {};
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_INFO_H_
