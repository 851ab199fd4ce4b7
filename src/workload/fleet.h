// Overloads that let a replay treat a Service and a Cluster (a "fleet") alike.

#ifndef BERTH_WORKLOAD_FLEET_H_
#define BERTH_WORKLOAD_FLEET_H_

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/cluster.h"

namespace berth::workload {

template <typename Fleet>
using BufferOf = typename decltype(std::declval<const Fleet&>()
                                       .template Allocate<std::byte>(0)
                                       .Get())::value_type;

struct DeviceReport {
  DeviceProperties properties = {};
  // Peak values cover the service's whole life, and all of a node's clients.
  MemoryStats memory = {};
  // The node's address. Empty for a device of this process.
  std::string node = {};
};

// A report for each device, by index. Fails unless every cluster node answers.
absl::StatusOr<std::vector<DeviceReport>> ReadDevices(const Service& service);
absl::StatusOr<std::vector<DeviceReport>> ReadDevices(const Cluster& cluster);

absl::Status FleetChangedError();

// Allocates the host memory that copies fastest: pageable only for a Cluster.
absl::StatusOr<HostBuf<std::byte>> AllocateOnHost(const Service& service,
                                                  size_t bytes);
absl::StatusOr<HostBuf<std::byte>> AllocateOnHost(const Cluster& cluster,
                                                  size_t bytes);

// Allocates all of `sizes` or none, each on a different GPU of one machine.
Future<std::vector<DeviceRef<std::byte>>> AllocatePod(
    const Service& service, std::span<const size_t> sizes,
    const AllocateOptions& options);
Future<std::vector<RemoteRef<std::byte>>> AllocatePod(
    const Cluster& cluster, std::span<const size_t> sizes,
    const AllocateOptions& options);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_FLEET_H_
