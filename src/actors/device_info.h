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
  // The pool's index in its placement actor's list of pools.
  int slot() const { return is_host() ? 0 : index; }
  const char* backend_name() const { return backend->identity.name.c_str(); }
  // Whether this process is a forked child, which must not use the device.
  bool forked() const { return fork.forked(); }

  // Identifies the device's service within the process.
  uint64_t service = 0;
  // "device 2" or "pinned memory".
  std::string name = {};
  // The next three are -1 or null for the pinned pool. Backends are never
  // freed.
  int index = -1;
  std::shared_ptr<Processor> processor = nullptr;
  const RegisteredBackend* backend = nullptr;
  ForkDetector fork = {};
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_INFO_H_
