#ifndef BERTH_PLACEMENT_POLICIES_AFFINITY_H_
#define BERTH_PLACEMENT_POLICIES_AFFINITY_H_

#include "berth/policy.h"
#include "placement/policies/least_loaded.h"
#include "placement/policies/seeded_rng.h"

namespace berth::internal {

// Rendezvous hashing: each key ranks the devices by a hash of the pair, and
// takes the first that is not overloaded. A device that comes or goes thus
// moves only the keys that rank it first. There is no table and no seed, so
// separate services agree.
//
// A device is overloaded when its LoadScore, before the request, is over 0.9.
// If all are, or the request has no key, the least loaded is taken.
class Affinity final : public Policy {
 public:
  // The LoadScore above which keys avoid a device. High, because a key that
  // moves loses its locality. Below 1, to leave room for requests tied to the
  // device.
  static constexpr double kOverloadedScore = 0.9;

  // With a key: the hash of key and device in [0, 1), or 1 + LoadScore if the
  // device is overloaded. Without a key: LoadScore.
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override {
    const DeviceLoad& load = *candidate.load;
    if (!request.affinity_key) return LoadScore(load, request.bytes);
    if (LoadScore(load, 0) > kOverloadedScore) {
      return 1 + LoadScore(load, request.bytes);
    }
    return ToFraction(HashPair(*request.affinity_key, candidate.device));
  }
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_AFFINITY_H_
