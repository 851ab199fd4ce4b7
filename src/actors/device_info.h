#ifndef BERTH_ACTORS_DEVICE_INFO_H_
#define BERTH_ACTORS_DEVICE_INFO_H_

#include <cstdint>
#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/registry.h"
#include "berth/internal/fork_detector.h"

namespace berth::internal {

// What never changes about a device. The pinned pool has one too.
struct DeviceInfo {
  bool is_host() const { return index < 0; }
  // The pool's index among those that its placement actor serves.
  int slot() const { return is_host() ? 0 : index; }
  const char* backend_name() const { return backend->identity.name.c_str(); }
  // Whether this is a forked child, which must not otherwise touch the device.
  bool forked() const { return fork.forked(); }

  // Identifies the device's service within the process.
  uint64_t service = 0;
  // "device 2" or "pinned memory".
  std::string name = {};
  // These three are -1 and null for the pinned pool. `backend` is never freed.
  int index = -1;
  std::shared_ptr<Processor> processor = nullptr;
  const RegisteredBackend* backend = nullptr;
  ForkDetector fork = {};
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_INFO_H_
