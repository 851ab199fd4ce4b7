#include "berth/registry.h"

#include "backend/registry.h"
#include "core/status_macros.h"
#include "service/device_list.h"

namespace berth {

std::vector<Accelerator> Accelerator::All() {
  std::vector<Accelerator> all;
  for (const internal::RegisteredBackend* entry : internal::AllBackends())
    all.push_back(Accelerator(entry));
  return all;
}

absl::StatusOr<Accelerator> Accelerator::Find(std::string_view name) {
  BERTH_ASSIGN_OR_RETURN(const internal::DeviceEntry parsed,
                         internal::ParseDeviceName({name.data(), name.size()}));
  BERTH_ASSIGN_OR_RETURN(const internal::RegisteredBackend* entry,
                         internal::FindBackend(parsed.backend));
  if (parsed.backend != entry->identity.name) {
    BERTH_ASSIGN_OR_RETURN(const std::vector<int> ordinals,
                           entry->Select(parsed.backend, parsed.ordinal));
    return Accelerator(entry, ordinals.front());
  }
  if (parsed.ordinal && entry->Enumerate().ok())
    BERTH_RETURN_IF_ERROR(entry->CheckOrdinal(*parsed.ordinal));
  return Accelerator(entry, parsed.ordinal);
}

absl::StatusOr<Accelerator> Accelerator::Detect() {
  BERTH_ASSIGN_OR_RETURN(const internal::Detection detection,
                         internal::DetectBackend());
  return Accelerator(detection.best);
}

const std::string& Accelerator::name() const { return entry_->identity.name; }

const std::string& Accelerator::torch_device_type() const {
  return entry_->identity.torch_device_type;
}

const std::string& Accelerator::nixl_memory_type() const {
  return entry_->identity.nixl_memory_type;
}

absl::Status Accelerator::availability() const {
  return entry_->Enumerate().status();
}

int Accelerator::device_count() const {
  const auto sizes = entry_->Enumerate();
  return sizes.ok() ? static_cast<int>(sizes->size()) : 0;
}

std::vector<Accelerator::ListedDevice> Accelerator::ListDevices() const {
  std::vector<ListedDevice> devices;
  for (int ordinal = 0, count = device_count(); ordinal < count; ++ordinal) {
    const backend::Description found = entry_->backend->Describe(ordinal);
    devices.push_back({found.name, found.usable});
  }
  return devices;
}

}  // namespace berth
