#include "placement/policies/packer.h"

#include <algorithm>

namespace berth::internal {

void Packer::Observe(const PlacementRequest& request) {
  // A request for a whole device has no size to learn from.
  if (request.bytes != 0) Learn({.share = request.bytes});
}

double Packer::Score(const PlacementRequest& request,
                     const Candidate& candidate) const {
  return BidOf(candidate, request.bytes).cost;
}

int Packer::Choose(const PlacementRequest& request,
                   std::span<const Candidate> candidates) {
  int best = candidates.front().device;
  Bid best_bid;
  for (const Candidate& candidate : candidates) {
    const Bid bid = BidOf(candidate, request.bytes);
    if (bid.Beats(best_bid)) {
      best = candidate.device;
      best_bid = bid;
    }
  }
  return best;
}

Bid Packer::BidOf(const Candidate& candidate, uint64_t bytes) const {
  // Rate a candidate with too little room as if the request filled it exactly.
  const uint64_t free = candidate.load->free_bytes;
  return RateDevice(std::min(bytes, free), free);
}

}  // namespace berth::internal
