#include "service/opened_devices.h"

#include <map>
#include <span>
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
  const uint64_t size = usage.sizes.at(ordinal);
  const uint64_t bytes = entry.bytes.value_or(size);
  for (int i = 0; i < entry.count; ++i) {
    uint64_t& taken = usage.taken_bytes[ordinal];
    if (!usage.entry->backend->overcommits() && bytes > size - taken) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s:%d has %d bytes (%s), too few for a device of %d beside the %d "
          "that come before it",
          usage.entry->identity.name, ordinal, size, FormatSize(size), bytes,
          taken));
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

absl::StatusOr<OpenedDevices> OpenList(std::span<const DeviceEntry> entries,
                                       const OpenOptions& options) {
  std::map<std::string, BackendUsage> usages;
  std::vector<PlannedDevice> planned;
  for (const DeviceEntry& entry : entries) {
    BERTH_ASSIGN_OR_RETURN(const RegisteredBackend* const backend,
                           FindBackend(entry.backend));
    BackendUsage& usage = usages[backend->identity.name];
    if (usage.entry == nullptr) {
      usage.entry = backend;
      BERTH_ASSIGN_OR_RETURN(usage.sizes, backend->Enumerate());
    }
    BERTH_ASSIGN_OR_RETURN(const std::vector<int> ordinals,
                           backend->Select(entry.backend, entry.ordinal));
    for (const int ordinal : ordinals)
      BERTH_RETURN_IF_ERROR(AddDevices(entry, ordinal, usage, planned));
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
    BERTH_ASSIGN_OR_RETURN(const std::vector<DeviceEntry> entries,
                           ParseDeviceList(devices));
    return OpenList(entries, options);
  }
  BERTH_ASSIGN_OR_RETURN(Detection detection, DetectBackend());
  const std::string& name = detection.best->identity.name;
  std::vector<DeviceEntry> entries;
  entries.reserve(detection.ordinals.size());
  for (const int ordinal : detection.ordinals)
    entries.push_back({name, ordinal});
  BERTH_ASSIGN_OR_RETURN(OpenedDevices opened, OpenList(entries, options));
  if (name == "cpu") opened.fallback_reason = std::move(detection.passed_over);
  return opened;
}

}  // namespace berth::internal
