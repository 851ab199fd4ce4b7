// The grammar of Options::devices.

#ifndef BERTH_SERVICE_DEVICE_LIST_H_
#define BERTH_SERVICE_DEVICE_LIST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "berth/device_set.h"

namespace berth::internal {

// The device count is capped, as each device costs threads and pinned memory.
inline constexpr int kMaxDevices = DeviceSet::kCapacity;

// One entry of the list: BACKEND[:INDEX][=[COUNTx]SIZE]
struct DeviceEntry {
  std::string backend;
  // If unset, the entry stands for all of the back end's processors.
  std::optional<int> ordinal = std::nullopt;
  int count = 1;
  // Unset: all of the processor's memory.
  std::optional<uint64_t> bytes = std::nullopt;

  friend bool operator==(const DeviceEntry&, const DeviceEntry&) = default;
};

absl::StatusOr<std::vector<DeviceEntry>> ParseDeviceList(
    absl::string_view list);

// Parses a single BACKEND[:INDEX], with no size.
absl::StatusOr<DeviceEntry> ParseDeviceName(absl::string_view name);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_DEVICE_LIST_H_
