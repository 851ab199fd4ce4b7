#include "service/opened_devices.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "backend/registry.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/device_list.h"

namespace berth::internal {
namespace {

// One back end, and what the list takes of it.
struct Supply {
  const Registered* entry = nullptr;
  // By ordinal.
  std::vector<uint64_t> sizes;
  std::map<int, uint64_t> taken_bytes;
  std::map<int, std::shared_ptr<Processor>> opened;
};

struct Slot {
  Supply* supply;
  int ordinal;
  uint64_t bytes;
};

absl::Status Take(const DeviceEntry& entry, int ordinal, Supply& supply,
                  std::vector<Slot>& slots) {
  if (std::cmp_greater_equal(ordinal, supply.sizes.size())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("there is no %s:%d; the last is %s:%d", entry.backend,
                        ordinal, entry.backend, supply.sizes.size() - 1));
  }
  const uint64_t size = supply.sizes[ordinal];
  const uint64_t bytes = entry.bytes.value_or(size);
  for (int i = 0; i < entry.count; ++i) {
    uint64_t& taken = supply.taken_bytes[ordinal];
    if (!supply.entry->backend->overcommits() && bytes > size - taken) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s:%d has %d bytes (%s), too few for a device of %d beside the %d "
          "that come before it",
          entry.backend, ordinal, size, FormatSize(size), bytes, taken));
    }
    if (slots.size() == kMaxDevices) {
      return absl::InvalidArgumentError(
          absl::StrFormat("there are more than %d devices", kMaxDevices));
    }
    taken += bytes;
    slots.push_back({&supply, ordinal, bytes});
  }
  return absl::OkStatus();
}

absl::Status Open(Supply& supply, const OpenOptions& options) {
  std::vector<int> ordinals;
  ordinals.reserve(supply.taken_bytes.size());
  for (const auto& [ordinal, bytes] : supply.taken_bytes) {
    ordinals.push_back(ordinal);
  }
  BERTH_ASSIGN_OR_RETURN(const auto processors,
                         supply.entry->backend->Open(ordinals, options));
  if (processors.size() != ordinals.size()) {
    return absl::InternalError(absl::StrFormat(
        "a back end opened %d processors where %d were asked for",
        processors.size(), ordinals.size()));
  }
  for (size_t i = 0; i < ordinals.size(); ++i) {
    supply.opened[ordinals[i]] = processors[i];
  }
  return absl::OkStatus();
}

absl::StatusOr<OpenedDevices> OpenList(absl::string_view list,
                                       const OpenOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<DeviceEntry> entries,
                         ParseDeviceList(list));
  std::map<std::string, Supply> supplies;
  std::vector<Slot> slots;
  for (const DeviceEntry& entry : entries) {
    Supply& supply = supplies[entry.backend];
    if (supply.entry == nullptr) {
      BERTH_ASSIGN_OR_RETURN(supply.entry, FindBackend(entry.backend));
      BERTH_ASSIGN_OR_RETURN(supply.sizes, supply.entry->Enumerate());
    }
    const int last =
        entry.ordinal.value_or(static_cast<int>(supply.sizes.size()) - 1);
    for (int ordinal = entry.ordinal.value_or(0); ordinal <= last; ++ordinal) {
      BERTH_RETURN_IF_ERROR(Take(entry, ordinal, supply, slots));
    }
  }
  for (auto& [name, supply] : supplies) {
    BERTH_RETURN_IF_ERROR(Open(supply, options));
  }
  OpenedDevices opened;
  for (const Slot& slot : slots) {
    opened.processors.push_back(slot.supply->opened[slot.ordinal]);
    opened.backends.push_back(slot.supply->entry);
    opened.capacities.push_back(slot.bytes);
  }
  return opened;
}

}  // namespace

absl::StatusOr<OpenedDevices> OpenDeviceList(absl::string_view devices,
                                             const OpenOptions& options) {
  if (!absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(devices), "auto")) {
    return OpenList(devices, options);
  }
  BERTH_ASSIGN_OR_RETURN(Detection detection, DetectBackend());
  const std::string& name = detection.best->identity.name;
  BERTH_ASSIGN_OR_RETURN(OpenedDevices opened, OpenList(name, options));
  if (name == "cpu") opened.fallback_reason = std::move(detection.passed_over);
  return opened;
}

}  // namespace berth::internal
