#ifndef BERTH_PLACEMENT_CLAIM_H_
#define BERTH_PLACEMENT_CLAIM_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "berth/device_set.h"
#include "berth/placement.h"
#include "berth/properties.h"
#include "core/clock.h"
#include "memory/tenant.h"

namespace berth::internal {

// A request for memory, as placement sees it.
struct PlacementClaim {
  struct Refusal {
    int device;
    // The part that it refused.
    uint64_t bytes;
    absl::Status why;
  };
  // A node of a cluster that could never take more of the parts than this.
  struct ShareLimit {
    int node;
    size_t most_parts;
    absl::Status why;
  };
  // Lower goes first: by priority, then arrival.
  using Rank = std::pair<int64_t, uint64_t>;

  // The bytes for each device that it needs, or kWholeDevice. Several go to
  // distinct GPUs. Unless a part is too large for any device, no sum of these
  // and `min_free_bytes` overflows.
  absl::InlinedVector<uint64_t, 1> parts = {};
  // Whether those GPUs must reach each other.
  bool linked = false;
  // In a cluster: whether they must be in one machine.
  bool on_one_node = false;

  // As in AllocateOptions.
  DeviceSet devices = {};
  ComputeCapability min_compute_capability = {};
  uint64_t min_free_bytes = 0;
  int near_device = -1;
  std::optional<uint64_t> affinity_key = std::nullopt;
  int priority = 0;
  std::shared_ptr<Tenant> tenant = nullptr;
  // Set if it may wait for memory.
  std::optional<Instant> deadline = std::nullopt;
  // What its buffers can take beyond `parts`. Only a quota counts that.
  uint64_t padding_bytes = 0;
  // Set for a migration within one quota.
  std::shared_ptr<Overdraft> overdraft = nullptr;

  // The rest is the Placer's.
  // The order of arrival, from 1.
  uint64_t number = 0;
  bool has_waited = false;
  uint64_t backs_off_until = 0;
  // Since it arrived, or was last woken.
  std::vector<Refusal> refusals = {};
  std::vector<ShareLimit> share_limits = {};

  Rank rank() const { return {-int64_t{priority}, number}; }
  bool has_quota() const { return tenant != nullptr && tenant->quota_bytes; }
  // There must be one.
  uint64_t quota_bytes() const {
    return overdraft ? tenant->QuotaWithOverdraft() : *tenant->quota_bytes;
  }
  uint64_t largest_part() const {
    return *std::max_element(parts.begin(), parts.end());
  }
  // What must be free for a part.
  uint64_t NeedFor(uint64_t part) const {
    return part == kWholeDevice ? part : part + min_free_bytes;
  }
  // Leaves out whole devices.
  uint64_t total_bytes() const {
    uint64_t total = 0;
    for (const uint64_t part : parts) total += part == kWholeDevice ? 0 : part;
    return total;
  }
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_CLAIM_H_
