#ifndef BERTH_PLACEMENT_POLICIES_SAMPLER_H_
#define BERTH_PLACEMENT_POLICIES_SAMPLER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "berth/policy.h"
#include "placement/policies/least_loaded.h"
#include "placement/policies/seeded_rng.h"

namespace berth::internal {

// Takes the least loaded of a few distinct devices drawn at random: one for
// `random`, and two for `two-choices`.
class Sampler final : public Policy {
 public:
  // `samples` is at least 1.
  Sampler(size_t samples, uint64_t seed) : samples_(samples), rng_(seed) {}

  // LoadScore, or 0 with one sample, where every device is equally likely.
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override {
    return samples_ == 1 ? 0 : LoadScore(*candidate.load, request.bytes);
  }

  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) override {
    drawn_.clear();
    while (drawn_.size() < std::min(samples_, candidates.size())) {
      const Candidate& next = candidates[rng_.Below(candidates.size())];
      if (std::none_of(drawn_.begin(), drawn_.end(),
                       [&](const Candidate& other) {
                         return other.device == next.device;
                       })) {
        drawn_.push_back(next);
      }
    }
    // A tie goes to the first drawn, which favours no device.
    return Policy::Choose(request, drawn_);
  }

 private:
  size_t samples_;
  SeededRng rng_;
  std::vector<Candidate> drawn_;  // Reused to avoid allocations.
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_SAMPLER_H_
