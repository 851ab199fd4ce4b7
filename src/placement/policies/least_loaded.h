#ifndef BERTH_PLACEMENT_POLICIES_LEAST_LOADED_H_
#define BERTH_PLACEMENT_POLICIES_LEAST_LOADED_H_

#include <cstdint>
#include <span>

#include "berth/policy.h"

namespace berth::internal {

// The fraction of the device's memory in use with `bytes` more, plus up to 0.5
// for its queued work. Fractions make devices of unequal size comparable.
double LoadScore(const DeviceLoad& load, uint64_t bytes);

// Takes the device with the lowest LoadScore.
class LeastLoaded final : public Policy {
 public:
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override;
  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) override;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_LEAST_LOADED_H_
