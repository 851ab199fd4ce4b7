#ifndef BERTH_PLACEMENT_CLAIM_H_
#define BERTH_PLACEMENT_CLAIM_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "berth/device_set.h"
#include "berth/options.h"
#include "berth/placement.h"
#include "berth/properties.h"
#include "core/clock.h"
#include "memory/tenant.h"

namespace berth::internal {

// A request for device memory. Each of its parts goes on a different device.
struct PlacementClaim {
  struct Refusal {
    int device;
    // The size of the refused part.
    uint64_t bytes;
    absl::Status why;
  };
  // A cluster node that can never take more than `most_parts` of the parts.
  struct NodePartLimit {
    int node;
    size_t most_parts;
    absl::Status why;
  };
  // Queue order, lowest first: by priority, then by arrival.
  using Rank = std::pair<int64_t, uint64_t>;

  // The size of each part, or kWholeDevice. Parts go to distinct GPUs. Adding
  // these and `min_free_bytes` overflows only if some part fits no device.
  absl::InlinedVector<uint64_t, 1> parts = {};
  // Whether the parts' GPUs must have peer access to each other.
  bool linked = false;
  // If not empty, the device that each part should go near, in place of
  // `near_device`. The parts then go to distinct devices, which may share a
  // GPU.
  std::vector<int> preferred_devices = {};
  // In a cluster: whether all parts must be on one machine.
  bool on_one_node = false;
  // In a cluster: the device that a buffer is migrating from, or -1. `devices`
  // cannot exclude one device of thousands.
  int excluded_device = -1;

  // As in AllocateOptions.
  DeviceSet devices = {};
  ComputeCapability min_compute_capability = {};
  uint64_t min_free_bytes = 0;
  int near_device = -1;
  std::optional<uint64_t> affinity_key = std::nullopt;
  int priority = 0;
  std::shared_ptr<Tenant> tenant = nullptr;
  // When to stop waiting for memory. Unset if the request may not wait.
  std::optional<Instant> deadline = std::nullopt;
  // The most that padding adds to `parts`. Counted only against a quota.
  uint64_t padding_bytes = 0;
  // Set for a migration within one tenant, which may exceed the quota.
  std::shared_ptr<MigrationAllowance> allowance = nullptr;

  // The placer sets the remaining members. `number` is arrival order, from 1.
  uint64_t number = 0;
  bool has_waited = false;
  // A queued claim is not retried until the placer's retry round reaches this.
  uint64_t retry_round = 0;
  // Refusals since the request arrived or last queued. In a cluster, the list
  // is sorted by device, and permanent refusals stay in it.
  std::vector<Refusal> refusals = {};
  std::vector<NodePartLimit> node_part_limits = {};

  // Skips `tenant` and `deadline`, which need the caller's quotas and clock.
  void CopyPlacementOptions(const AllocateOptions& options) {
    devices = options.devices;
    min_compute_capability = options.min_compute_capability;
    min_free_bytes = options.min_free_bytes;
    near_device = options.near.device();
    affinity_key = options.affinity_key;
    priority = options.priority;
  }

  Rank rank() const { return {-int64_t{priority}, number}; }
  std::string_view tenant_name() const {
    return tenant == nullptr ? std::string_view() : tenant->name;
  }
  bool has_quota() const { return tenant != nullptr && tenant->quota_bytes; }
  // Requires has_quota().
  uint64_t quota_bytes() const {
    return allowance ? tenant->QuotaWithAllowance() : *tenant->quota_bytes;
  }
  uint64_t largest_part() const {
    return *std::max_element(parts.begin(), parts.end());
  }
  // The bytes that must be free on a device to place `part` there.
  uint64_t NeedFor(uint64_t part) const {
    return part == kWholeDevice ? part : part + min_free_bytes;
  }
  // The sum of the parts, not counting those that are kWholeDevice.
  uint64_t total_bytes() const {
    uint64_t total = 0;
    for (const uint64_t part : parts) total += part == kWholeDevice ? 0 : part;
    return total;
  }
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_CLAIM_H_
