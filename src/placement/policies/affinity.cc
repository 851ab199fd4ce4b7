#include "placement/policies/affinity.h"

#include "placement/policies/least_loaded.h"
#include "placement/policies/seeded_rng.h"

namespace berth::internal {
namespace {

// The LoadScore above which keys avoid a device. High, because a key that moves
// loses its locality. Below 1, to leave room for requests tied to the device.
constexpr double kOverloadedScore = 0.9;

}  // namespace

double Affinity::Score(const PlacementRequest& request,
                       const Candidate& candidate) const {
  const DeviceLoad& load = *candidate.load;
  if (!request.affinity_key) return LoadScore(load, request.bytes);
  if (LoadScore(load, 0) > kOverloadedScore) {
    return 1 + LoadScore(load, request.bytes);
  }
  return ToFraction(HashPair(*request.affinity_key, candidate.device));
}

}  // namespace berth::internal
