#include "placement/policies/sampler.h"

#include <algorithm>

#include "placement/policies/least_loaded.h"

namespace berth::internal {

double Sampler::Score(const PlacementRequest& request,
                      const Candidate& candidate) const {
  return samples_ == 1 ? 0 : LoadScore(*candidate.load, request.bytes);
}

int Sampler::Choose(const PlacementRequest& request,
                    std::span<const Candidate> candidates) {
  drawn_.clear();
  while (drawn_.size() < std::min(samples_, candidates.size())) {
    const Candidate& next = candidates[rng_.Below(candidates.size())];
    if (std::none_of(drawn_.begin(), drawn_.end(), [&](const Candidate& other) {
          return other.device == next.device;
        })) {
      drawn_.push_back(next);
    }
  }
  // A tie goes to the first drawn, which favours no device.
  return Policy::Choose(request, drawn_);
}

}  // namespace berth::internal
