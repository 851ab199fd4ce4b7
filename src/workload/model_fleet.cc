#include "workload/model_fleet.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/device_list.h"
#include "workload/model_pool.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

// The page size of cpu devices. Fixed, so results are the same on every host.
constexpr uint64_t kCpuGranule = 4 * internal::kKiB;
// Caps total device size: page tables take up to 8 MiB of host memory per TiB.
constexpr uint64_t kMaxFleetBytes = 128 * internal::kTiB;

absl::Status NeedsSizeError() {
  return absl::InvalidArgumentError(
      "a simulation opens no hardware, so each entry of the device list needs "
      "a size, as in cpu=8x24GiB");
}

absl::Status CheckEntry(const internal::DeviceEntry& entry) {
  if (entry.backend != "cpu" && entry.backend != "cuda" &&
      entry.backend != "opencl" && entry.backend != "xpu") {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no back end ", Quote(entry.backend),
                     "; a simulation has cpu, cuda, opencl, xpu"));
  }
  return entry.bytes ? absl::OkStatus() : NeedsSizeError();
}

absl::Status CheckTotals(const std::vector<internal::DeviceEntry>& entries) {
  int devices = 0;
  uint64_t bytes = 0;
  for (const internal::DeviceEntry& entry : entries) {
    BERTH_RETURN_IF_ERROR(CheckEntry(entry));
    devices += entry.count;
    bytes += entry.count * std::min(*entry.bytes, kMaxFleetBytes + 1);
    if (devices > internal::kMaxDevices) {
      return absl::InvalidArgumentError(absl::StrCat(
          "there are more than ", internal::kMaxDevices, " devices"));
    }
  }
  if (bytes <= kMaxFleetBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the devices' sizes add up to more than the limit of ",
                   internal::FormatSize(kMaxFleetBytes)));
}

}  // namespace

std::optional<internal::Lease> ModelDevice::Allocate(uint64_t bytes,
                                                     uint64_t booked_bytes) {
  arrived_bytes_ += booked_bytes;
  return AllocateNow(pool_, bytes);
}

void ModelDevice::Free(internal::Lease lease) {
  pool_.Free(std::move(lease));
  ++room_version_;
}

internal::LoadSnapshot ModelDevice::Measure() const {
  const MemoryStats& stats = pool_.stats();
  return {.load = {.free_bytes =
                       stats.capacity_bytes - stats.allocated_bytes.current,
                   .total_bytes = stats.capacity_bytes},
          .arrived_bytes = arrived_bytes_,
          .room_version = room_version_,
          .vacant = stats.buffers.current == 0};
}

std::vector<uint64_t> ModelFleet::Capacities() const {
  std::vector<uint64_t> capacities;
  capacities.reserve(devices.size());
  for (const ModelDevice& device : devices) {
    capacities.push_back(device.capacity_bytes());
  }
  return capacities;
}

absl::StatusOr<ModelFleet> MakeModelFleet(absl::string_view devices) {
  if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(devices), "auto")) {
    return NeedsSizeError();
  }
  BERTH_ASSIGN_OR_RETURN(const std::vector<internal::DeviceEntry> entries,
                         internal::ParseDeviceList(devices));
  BERTH_RETURN_IF_ERROR(CheckTotals(entries));
  ModelFleet fleet;
  for (const internal::DeviceEntry& entry : entries) {
    const bool is_cpu = entry.backend == "cpu";
    for (int i = 0; i < entry.count; ++i) {
      BERTH_ASSIGN_OR_RETURN(
          internal::Pool pool,
          CreateModelPool(*entry.bytes, is_cpu ? kCpuGranule : kGpuGranule));
      const int index = static_cast<int>(fleet.devices.size());
      // Each cpu device counts as a GPU of its own.
      const int gpu =
          is_cpu ? index : internal::kMaxDevices + entry.ordinal.value_or(0);
      fleet.topologies.push_back({absl::StrCat("device ", index), gpu});
      fleet.devices.emplace_back(std::move(pool));
    }
  }
  return fleet;
}

}  // namespace berth::workload
