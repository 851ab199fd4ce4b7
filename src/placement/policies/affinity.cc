#include "placement/policies/affinity.h"

#include "placement/policies/least_loaded.h"
#include "placement/policies/seeded_rng.h"

namespace berth::internal {
namespace {

// High, because a move loses what the key has on the device. Below 1, so that a
// busy key leaves some room for requests that can go nowhere else.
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
