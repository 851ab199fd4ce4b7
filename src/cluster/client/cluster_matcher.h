#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_MATCHER_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_MATCHER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/policy.h"
#include "berth/reason.h"
#include "cluster/client/cluster_ledger.h"
#include "cluster/client/kept_room.h"
#include "placement/claim.h"

namespace berth::cluster {

// Its devices have the ClusterLedger's numbers, and its refusals are in their
// order.
using PlacementClaim = internal::PlacementClaim;

// Whether no free would change the device's answer.
inline bool IsForGood(const PlacementClaim::Refusal& refusal) {
  return ReasonOf(refusal.why) == Reason::kNeverFits;
}

// Finds devices for a claim's parts among any number of nodes, and says why
// there are none. Not thread-safe.
class ClusterMatcher {
 public:
  // One for each part, or none.
  using Devices = std::vector<int>;

  // How much is asked of a device.
  enum class Test : uint8_t {
    // It meets the hints, is large enough, and has not refused for good.
    kSuits,
    // It suits, is healthy, and has refused for no other reason than room.
    kCouldServe,
    // It could serve, and is not kept for an earlier claim.
    kCouldBeKept,
    // It could be kept, and would have room if later claims freed theirs.
    kFitsButForLater,
    // It could serve, has not refused, and would leave earlier claims room.
    kWorthAsking,
    // It is worth asking, and seems to have room.
    kFits,
  };

  // `ledger` and `kept_room` must outlive it.
  ClusterMatcher(const ClusterLedger& ledger, const KeptRoom& kept_room)
      : ledger_(ledger), kept_room_(kept_room) {}

  bool Passes(const PlacementClaim& claim, uint64_t part, int device,
              Test test) const;

  // The devices that `policy` prefers, or with no policy the emptiest. An error
  // only if the policy fails.
  absl::StatusOr<Devices> Find(const PlacementClaim& claim, Test test,
                               Policy* policy);
  bool CanFind(const PlacementClaim& claim, Test test) {
    return !Find(claim, test, nullptr)->empty();
  }

  // Whether one node has a GPU for each part.
  bool HoldsAll(const PlacementClaim& claim, int node, Test test) const;

  // A node that refused some parts might have taken as many smaller ones, and
  // left the rest to another node.
  bool MayHaveMissedASplit(const PlacementClaim& claim) const;

  // Device by device, up to a length that people read.
  std::string Explain(const PlacementClaim& claim) const;

 private:
  // Passes, for a device that the claim's `devices` allow.
  bool PassesIfAllowed(const PlacementClaim& claim, uint64_t part, int device,
                       Test test) const;
  // Makes candidates of a node's devices, unless their GPUs are `taken`.
  void Gather(const PlacementClaim& claim, uint64_t part,
              const ClusterLedger::Node& node, Test test,
              std::span<const int> taken);
  // `hosts` has the node of each part that is placed.
  void DropNodesAtTheirLimit(const PlacementClaim& claim,
                             std::span<const int> hosts);
  // `order` has the positions of the parts, largest first.
  bool HoldsAll(const PlacementClaim& claim, std::span<const size_t> order,
                const ClusterLedger::Node& node, Test test) const;
  absl::StatusOr<int> Pick(const PlacementClaim& claim, uint64_t part,
                           Policy* policy);
  void KeepNearest(int device);
  int NodesThatSuit(const PlacementClaim& claim, uint64_t part) const;
  std::string WhyNot(const PlacementClaim& claim, uint64_t part,
                     int device) const;

  const ClusterLedger& ledger_;
  const KeptRoom& kept_room_;
  // Kept for its capacity.
  std::vector<Candidate> candidates_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_MATCHER_H_
