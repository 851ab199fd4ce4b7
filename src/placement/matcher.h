#ifndef BERTH_PLACEMENT_MATCHER_H_
#define BERTH_PLACEMENT_MATCHER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "berth/device_set.h"
#include "berth/policy.h"
#include "core/user_code.h"
#include "placement/backfill.h"
#include "placement/claim.h"
#include "placement/ledger.h"

namespace berth::internal {

// The fixed properties of a device that placement needs.
struct DeviceTopology {
  // For error messages.
  std::string name = {};
  // Identifies the physical GPU, which several devices may share.
  int gpu = 0;
  // The devices that have peer access with this device in both directions.
  DeviceSet links = {};
};

// Finds devices for a claim's parts, or explains why none fit. Not thread-safe.
class Matcher {
 public:
  // The device index for each part of a claim.
  using Devices = std::vector<int>;

  // How strictly devices are filtered. Each level includes the ones before it.
  enum class Test : uint8_t {
    // The claim's options allow the device, and its total size is large enough.
    kSuits,
    // The device is healthy, and has refused only for lack of room, if at all.
    kCouldServe,
    // The device has not refused, and earlier queued claims would still fit.
    kWorthAsking,
    // The ledger shows enough free and spillable memory on the device.
    kFitsBySpilling,
    // The ledger shows enough free memory on the device.
    kFits,
  };

  // `ledger` and `backfill` must outlive the matcher.
  Matcher(std::vector<DeviceTopology> topologies, const Ledger& ledger,
          const Backfill& backfill);

  bool Passes(const PlacementClaim& claim, uint64_t part, int device,
              Test test) const;
  // Why `device` cannot take `part` now, or empty if it can.
  std::string WhyNot(const PlacementClaim& claim, uint64_t part,
                     int device) const;
  // An error message that gives WhyNot for every device.
  std::string Explain(const PlacementClaim& claim) const;

  // The bytes that `part` takes on `device`, resolving kWholeDevice.
  uint64_t SizeOn(uint64_t part, int device) const {
    return part == kWholeDevice ? ledger_.load(device).total_bytes : part;
  }

  // Picks a device that passes `test` for each part: the emptiest, if `policy`
  // is null. Empty if there is no match; fails only if `policy` does.
  absl::StatusOr<Devices> Match(const PlacementClaim& claim, Test test,
                                Policy* policy);
  bool CanMatch(const PlacementClaim& claim, Test test) {
    return !Match(claim, test, nullptr)->empty();
  }

 private:
  struct Search {
    const PlacementClaim& claim;
    Test test;
    Policy* policy;
    // Indices into `claim.parts`, largest part first.
    absl::InlinedVector<size_t, 1> order;
    Devices devices;
    int steps_left;
    // The limit that the tenant's quota puts on the sum of the parts.
    uint64_t quota_bytes;
  };

  // Places the parts from `order[depth]` on. The earlier parts total `bytes`.
  absl::StatusOr<bool> Extend(Search& search, size_t depth, uint64_t bytes);
  bool FitsWithChosen(const Search& search, size_t depth, int device) const;
  absl::StatusOr<int> Pick(const Search& search, size_t part_index,
                           std::span<const Candidate> candidates);

  const std::vector<DeviceTopology> topologies_;
  const Ledger& ledger_;
  const Backfill& backfill_;
  // Scratch space for each search depth, reused to avoid allocations.
  std::vector<std::vector<Candidate>> candidates_;
  std::vector<Candidate> nearest_;
};

// Describes one part of a claim, of size `bytes`, for a policy.
PlacementRequest RequestFor(const PlacementClaim& claim, uint64_t bytes);

// Calls `function`, which runs policy code, and returns exceptions as errors.
template <typename Function>
auto CallPolicy(Function function) -> decltype(function()) {
  return CatchAsStatus("the placement policy", std::move(function));
}

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_MATCHER_H_
