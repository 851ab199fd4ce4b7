#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_MATCHER_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_MATCHER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/policy.h"
#include "berth/reason.h"
#include "cluster/client/cluster_backfill.h"
#include "cluster/client/cluster_ledger.h"
#include "placement/claim.h"
#include "placement/policies/seeded_rng.h"

namespace berth::cluster {

// An allocation request, with the ClusterLedger's device numbers. Its
// `refusals` must stay sorted by device, for binary search: add to the list
// only with ClusterPlacer::NoteRefusal.
using PlacementClaim = internal::PlacementClaim;

// Whether the device would refuse again however much memory were freed.
inline bool IsPermanent(const PlacementClaim::Refusal& refusal) {
  return ReasonOf(refusal.why) == Reason::kNeverFits;
}

// Finds a device for each part of a claim, among any number of nodes, or
// explains why there is none. Not thread-safe.
class ClusterMatcher {
 public:
  // A device for each part of the claim, or empty if there is no match.
  using Devices = std::vector<int>;

  // The conditions that a device must meet to be a candidate.
  enum class Test : uint8_t {
    // Allowed by the claim's options, large enough, and no permanent refusal.
    kSuits,
    // kSuits, is healthy, and has refused only for lack of memory, if at all.
    kCouldServe,
    // kCouldServe, and is not set aside for an earlier waiting request.
    kCouldBeKept,
    // kCouldBeKept, and has room but for the buffers of requests queued later.
    kFitsButForLater,
    // kCouldServe, has not refused, and would still leave earlier waiters room.
    kWorthAsking,
    // kWorthAsking, and has room according to the ledger.
    kFits,
  };

  // How many devices a sampling matcher looks at for each buffer.
  static constexpr int kSampleSize = 16;

  // The arguments must outlive this object.
  ClusterMatcher(const ClusterLedger& ledger, const ClusterBackfill& backfill)
      : ledger_(ledger), backfill_(backfill) {}

  // Makes Find show its policy a random sample of a large cluster. A placement
  // then takes constant time, and clients with different seeds seldom collide.
  void SampleDevices(uint64_t seed) { sampler_.emplace(seed); }

  bool Passes(const PlacementClaim& claim, uint64_t part, int device,
              Test test) const;

  // Among the devices that pass `test`, returns `policy`'s choices, or with a
  // null `policy` the emptiest. An error only if the policy fails.
  absl::StatusOr<Devices> Find(const PlacementClaim& claim, Test test,
                               Policy* policy);
  bool CanFind(const PlacementClaim& claim, Test test) {
    return !Find(claim, test, nullptr)->empty();
  }

  // Whether `node` has a distinct GPU that passes `test` for each part.
  bool HoldsAll(const PlacementClaim& claim, int node, Test test) const;

  // Whether a refused group might fit if divided among nodes differently: a
  // node whose quota refused N parts might accept N smaller parts.
  bool MayHaveMissedASplit(const PlacementClaim& claim) const;

  // Gives the claim's size, and then why each of a few devices cannot serve it.
  std::string Explain(const PlacementClaim& claim) const;

 private:
  // Like Passes, but assumes that the claim's `devices` include `device`.
  bool PassesIfAllowed(const PlacementClaim& claim, uint64_t part, int device,
                       Test test) const;
  // Whether `device` counts toward PlacementRequest::full_devices.
  bool IsFull(const PlacementClaim& claim, uint64_t part, int device) const;
  // Adds the node's devices that pass `test` to `candidates_`, except those on
  // the GPUs in `taken`.
  void Gather(const PlacementClaim& claim, uint64_t part,
              const ClusterLedger::Node& node, Test test,
              std::span<const int> taken);
  // As Gather over every node, but for kSampleSize devices drawn at random. It
  // draws again if none passes, and gives up when a scan would be as quick. If
  // `together` is not empty, it is the `order` that HoldsAll must pass.
  void GatherSample(const PlacementClaim& claim, uint64_t part, Test test,
                    std::span<const int> taken,
                    std::span<const size_t> together);
  // Removes the candidates on nodes that can take no more of the claim's parts.
  // `hosts` has the node of each part placed so far.
  void DropNodesAtTheirLimit(const PlacementClaim& claim,
                             std::span<const int> hosts);
  // `order` has the indices of the claim's parts, largest first.
  bool HoldsAll(const PlacementClaim& claim, std::span<const size_t> order,
                const ClusterLedger::Node& node, Test test) const;
  absl::StatusOr<int> Pick(const PlacementClaim& claim, uint64_t part,
                           Policy* policy);
  void KeepNearest(int device);
  int NodesThatSuit(const PlacementClaim& claim, uint64_t part) const;
  std::string WhyNot(const PlacementClaim& claim, uint64_t part,
                     int device) const;

  const ClusterLedger& ledger_;
  const ClusterBackfill& backfill_;
  std::optional<internal::SeededRng> sampler_;
  // Scratch space, a member so that each search need not allocate.
  std::vector<Candidate> candidates_;
  // How many devices were full among those looked at for `candidates_`.
  int full_devices_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_MATCHER_H_
