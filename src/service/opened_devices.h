#ifndef BERTH_SERVICE_OPENED_DEVICES_H_
#define BERTH_SERVICE_OPENED_DEVICES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "backend/backend.h"
#include "backend/registry.h"

namespace berth::internal {

// The devices that a list names, with their hardware opened.
struct OpenedDevices {
  // The three vectors are indexed by device number.
  std::vector<std::shared_ptr<Processor>> processors;
  std::vector<const RegisteredBackend*> backends;
  std::vector<uint64_t> capacities;
  // Why `auto` chose the cpu back end, if it did.
  std::string fallback_reason;
};

// Nothing is opened until the whole list has been checked.
absl::StatusOr<OpenedDevices> OpenDeviceList(absl::string_view devices,
                                             const OpenOptions& options);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_OPENED_DEVICES_H_
