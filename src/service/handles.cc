// The methods of Service and Device that send no request.

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "berth/service.h"
#include "core/status_macros.h"
#include "service/device_list.h"
#include "service/runtime.h"

namespace berth {
namespace {

// The service's first device that a name such as "xpu:1" stands for, or null.
const internal::DeviceHandle* FindDeviceByAlias(
    const internal::Runtime& runtime, const internal::DeviceEntry& entry) {
  for (const auto& device : runtime.devices()) {
    const internal::RegisteredBackend& backend = *device->info.backend;
    if (backend.identity.alias != entry.backend) continue;
    const auto ordinals = backend.Select(entry.backend, entry.ordinal);
    const int ordinal = device->info.processor->properties().ordinal;
    if (ordinals.ok() && std::ranges::count(*ordinals, ordinal) != 0)
      return device.get();
  }
  return nullptr;
}

}  // namespace

internal::DeviceHandle* internal::Runtime::FindDevice(
    absl::string_view backend, std::optional<int> ordinal) const {
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    const DeviceProperties& own = device->info.processor->properties();
    if (own.backend == backend && own.ordinal == ordinal.value_or(own.ordinal))
      return device.get();
  }
  return nullptr;
}

int Service::device_count() const {
  return runtime_ ? runtime_->device_count() : 0;
}

Device Service::device(int index) const { return {runtime_, index}; }

absl::StatusOr<Device> Service::FindDevice(std::string_view name) const {
  if (!runtime_) return internal::MovedFromError();
  const absl::string_view text(name.data(), name.size());
  BERTH_ASSIGN_OR_RETURN(const internal::DeviceEntry entry,
                         internal::ParseDeviceName(text));
  const internal::DeviceHandle* found =
      runtime_->FindDevice(entry.backend, entry.ordinal);
  if (found == nullptr) found = FindDeviceByAlias(*runtime_, entry);
  if (found != nullptr) return device(found->info.index);
  return absl::NotFoundError(
      absl::StrFormat("none of the service's %d devices is on \"%s\"",
                      device_count(), absl::Utf8SafeCHexEscape(text)));
}

std::string Service::fallback_reason() const {
  return runtime_ ? runtime_->fallback_reason() : "";
}

absl::Status Device::status() const {
  if (runtime_ == nullptr) {
    return absl::InvalidArgumentError(
        "the handle refers to no service's device");
  }
  if (index_ >= 0 && index_ < runtime_->device_count()) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrFormat("there is no device %d; the service has %d", index_,
                      runtime_->device_count()));
}

const DeviceProperties& Device::properties() const {
  static const auto* const none = new DeviceProperties();
  return ok() ? runtime_->properties(index_) : *none;
}

bool Device::Reaches(const Device& other) const {
  if (!ok() || !other.ok() || runtime_ != other.runtime_) return false;
  const internal::Processor& here = *runtime_->device(index_).info.processor;
  const internal::Processor& there =
      *runtime_->device(other.index_).info.processor;
  return &here == &there ||
         (properties().backend == other.properties().backend &&
          here.Reaches(there));
}

}  // namespace berth
