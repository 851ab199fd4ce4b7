#include "placement/policies/packer.h"

#include <algorithm>

namespace berth::internal {

void Packer::Observe(const PlacementRequest& request) {
  // A request for a whole device has no size to learn from.
  if (request.bytes != 0) Learn({.share = request.bytes});
}

double Packer::Score(const PlacementRequest& request,
                     const Candidate& candidate) const {
  return RatingOf(candidate, request.bytes).cost;
}

int Packer::Choose(const PlacementRequest& request,
                   std::span<const Candidate> candidates) {
  int best = candidates.front().device;
  Rating best_rating;
  for (const Candidate& candidate : candidates) {
    const Rating rating = RatingOf(candidate, request.bytes);
    if (rating.Beats(best_rating)) {
      best = candidate.device;
      best_rating = rating;
    }
  }
  return best;
}

Rating Packer::RatingOf(const Candidate& candidate, uint64_t bytes) const {
  // Rate a candidate with too little room as if the request filled it exactly.
  const uint64_t free = candidate.load->free_bytes;
  return RateDevice(std::min(bytes, free), free);
}

}  // namespace berth::internal
