#ifndef BERTH_PLACEMENT_MATCHER_H_
#define BERTH_PLACEMENT_MATCHER_H_

#include <cstddef>
#include <cstdint>
#include <exception>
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

// What never changes about a device, as far as placement cares.
struct DeviceTopology {
  // For messages.
  std::string name = {};
  // Devices cut from one GPU have one number.
  int gpu = 0;
  // The devices that it can reach, and be reached by, directly.
  DeviceSet links = {};
};

// Finds devices for a claim's parts, and says why a device will not do. Not
// thread-safe.
class Matcher {
 public:
  // One for each part.
  using Devices = std::vector<int>;

  // How much is asked of a device. Each includes those before it.
  enum class Test : uint8_t {
    // It meets the hints, and is large enough.
    kSuits,
    // It is healthy, and has refused for no other reason than room.
    kCouldServe,
    // It has not refused at all, and is not kept for another claim.
    kWorthAsking,
    // It seems to have room.
    kFits,
  };

  // `ledger` and `backfill` must outlive it.
  Matcher(std::vector<DeviceTopology> topologies, const Ledger& ledger,
          const Backfill& backfill);

  bool Passes(const PlacementClaim& claim, uint64_t part, int device,
              Test test) const;
  // Empty if it passes kFits.
  std::string WhyNot(const PlacementClaim& claim, uint64_t part,
                     int device) const;
  // All devices' reasons, as one text.
  std::string Explain(const PlacementClaim& claim) const;

  // What a part takes of a device, and of a quota.
  uint64_t SizeOn(uint64_t part, int device) const {
    return part == kWholeDevice ? ledger_.load(device).total_bytes : part;
  }

  // Devices that pass `test`: the ones that `policy` prefers, or with no policy
  // the emptiest. Empty if there are none; an error only if the policy fails.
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
    // The parts' positions, largest first.
    absl::InlinedVector<size_t, 1> order;
    Devices devices;
    int steps_left;
    // The most that the parts may come to.
    uint64_t quota_bytes;
  };

  // Places the parts from `order[depth]` on, which `bytes` of others precede.
  absl::StatusOr<bool> Extend(Search& search, size_t depth, uint64_t bytes);
  bool GoesWith(const Search& search, size_t depth, int device) const;
  absl::StatusOr<int> Pick(const Search& search, uint64_t part,
                           std::span<const Candidate> candidates);

  const std::vector<DeviceTopology> topologies_;
  const Ledger& ledger_;
  const Backfill& backfill_;
  // For each depth of a search. Kept for their capacity.
  std::vector<std::vector<Candidate>> candidates_;
  std::vector<Candidate> nearest_;
};

// How a policy sees one part of a claim.
PlacementRequest RequestFor(const PlacementClaim& claim, uint64_t bytes);

// Calls `function`, which runs a policy's code and returns a status.
template <typename Function>
auto CallPolicy(Function function) -> decltype(function()) {
  return CatchAsStatus("the placement policy", std::move(function));
}

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_MATCHER_H_
