#include "workload/fleet.h"

#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::workload {

absl::StatusOr<std::vector<DeviceReport>> ReadDevices(const Service& service) {
  std::vector<DeviceReport> reports;
  for (int i = 0; i < service.device_count(); ++i) {
    const Device device = service.device(i);
    BERTH_ASSIGN_OR_RETURN(const MemoryStats memory,
                           device.MemoryStats().Get());
    reports.push_back({device.properties(), memory});
  }
  return reports;
}

absl::StatusOr<std::vector<DeviceReport>> ReadDevices(const Cluster& cluster) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<NodeStats> nodes,
                         cluster.Stats().Get());
  std::vector<DeviceReport> reports;
  for (const NodeStats& node : nodes) {
    BERTH_RETURN_IF_ERROR(
        internal::Annotate(node.status, "node " + node.address));
    for (const RemoteDevice& device : node.devices) {
      if (std::cmp_not_equal(device.index, reports.size())) {
        return FleetChangedError();
      }
      reports.push_back({device.properties, device.memory, node.address});
    }
  }
  return reports;
}

absl::Status FleetChangedError() {
  return absl::FailedPreconditionError(
      "the nodes' devices have changed since the client connected");
}

absl::StatusOr<HostBuf<std::byte>> AllocateOnHost(const Service& service,
                                                  size_t bytes) {
  return service.AllocatePinned<std::byte>(bytes).Get();
}

absl::StatusOr<HostBuf<std::byte>> AllocateOnHost(const Cluster& /*cluster*/,
                                                  size_t bytes) {
  HostBuf<std::byte> memory(bytes);
  BERTH_RETURN_IF_ERROR(memory.status());
  return memory;
}

Future<std::vector<DeviceRef<std::byte>>> AllocatePod(
    const Service& service, std::span<const size_t> sizes,
    const AllocateOptions& options) {
  return service.AllocateGroup<std::byte>(sizes, Spread::kDistinctGpus,
                                          options);
}

Future<std::vector<RemoteRef<std::byte>>> AllocatePod(
    const Cluster& cluster, std::span<const size_t> sizes,
    const AllocateOptions& options) {
  return cluster.AllocateGroup<std::byte>(sizes, Spread::kDistinctGpus,
                                          Locality::kOneNode, options);
}

}  // namespace berth::workload
