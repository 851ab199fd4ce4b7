#include "service/opened_devices.h"

#include <map>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/device_list.h"

namespace berth::internal {
namespace {

// One back end, and the bytes that the device list claims on each of its GPUs.
struct BackendUsage {
  const RegisteredBackend* entry = nullptr;
  // The three containers below are indexed by the processor's ordinal.
  std::vector<uint64_t> sizes;
  std::map<int, uint64_t> taken_bytes;
  std::map<int, std::shared_ptr<Processor>> opened;
};

struct PlannedDevice {
  BackendUsage* usage;
  int ordinal;
  uint64_t bytes;
};

absl::Status AddDevices(const DeviceEntry& entry, int ordinal,
                        BackendUsage& usage,
                        std::vector<PlannedDevice>& planned) {
  if (std::cmp_greater_equal(ordinal, usage.sizes.size())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("there is no %s:%d; the last is %s:%d", entry.backend,
                        ordinal, entry.backend, usage.sizes.size() - 1));
  }
  const uint64_t size = usage.sizes[ordinal];
  const uint64_t bytes = entry.bytes.value_or(size);
  for (int i = 0; i < entry.count; ++i) {
    uint64_t& taken = usage.taken_bytes[ordinal];
    if (!usage.entry->backend->overcommits() && bytes > size - taken) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s:%d has %d bytes (%s), too few for a device of %d beside the %d "
          "that come before it",
          entry.backend, ordinal, size, FormatSize(size), bytes, taken));
    }
    if (planned.size() == kMaxDevices) {
      return absl::InvalidArgumentError(
          absl::StrFormat("there are more than %d devices", kMaxDevices));
    }
    taken += bytes;
    planned.push_back({&usage, ordinal, bytes});
  }
  return absl::OkStatus();
}

absl::Status OpenProcessors(BackendUsage& usage, const OpenOptions& options) {
  std::vector<int> ordinals;
  ordinals.reserve(usage.taken_bytes.size());
  for (const auto& [ordinal, bytes] : usage.taken_bytes) {
    ordinals.push_back(ordinal);
  }
  BERTH_ASSIGN_OR_RETURN(const auto processors,
                         usage.entry->backend->Open(ordinals, options));
  if (processors.size() != ordinals.size()) {
    return absl::InternalError(absl::StrFormat(
        "a back end opened %d processors where %d were asked for",
        processors.size(), ordinals.size()));
  }
  for (size_t i = 0; i < ordinals.size(); ++i) {
    usage.opened[ordinals[i]] = processors[i];
  }
  return absl::OkStatus();
}

absl::StatusOr<OpenedDevices> OpenList(absl::string_view list,
                                       const OpenOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<DeviceEntry> entries,
                         ParseDeviceList(list));
  std::map<std::string, BackendUsage> usages;
  std::vector<PlannedDevice> planned;
  for (const DeviceEntry& entry : entries) {
    BackendUsage& usage = usages[entry.backend];
    if (usage.entry == nullptr) {
      BERTH_ASSIGN_OR_RETURN(usage.entry, FindBackend(entry.backend));
      BERTH_ASSIGN_OR_RETURN(usage.sizes, usage.entry->Enumerate());
    }
    const int last =
        entry.ordinal.value_or(static_cast<int>(usage.sizes.size()) - 1);
    for (int ordinal = entry.ordinal.value_or(0); ordinal <= last; ++ordinal) {
      BERTH_RETURN_IF_ERROR(AddDevices(entry, ordinal, usage, planned));
    }
  }
  for (auto& [name, usage] : usages) {
    BERTH_RETURN_IF_ERROR(OpenProcessors(usage, options));
  }
  OpenedDevices opened;
  for (const PlannedDevice& device : planned) {
    opened.processors.push_back(device.usage->opened[device.ordinal]);
    opened.backends.push_back(device.usage->entry);
    opened.capacities.push_back(device.bytes);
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
