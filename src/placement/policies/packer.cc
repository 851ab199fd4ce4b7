#include "placement/policies/packer.h"

#include <algorithm>

namespace berth::internal {

void Packer::Observe(const PlacementRequest& request) {
  // A request for a whole device has no size to learn from.
  if (request.bytes != 0) Learn({.share = request.bytes});
}

double Packer::Score(const PlacementRequest& request,
                     const Candidate& candidate) const {
  return RateDevice(request.bytes, *candidate.load).cost;
}

int Packer::Choose(const PlacementRequest& request,
                   std::span<const Candidate> candidates) {
  int best = candidates.front().device;
  Bid best_bid;
  for (const Candidate& candidate : candidates) {
    const Bid bid = RateDevice(request.bytes, *candidate.load);
    if (bid.Beats(best_bid)) {
      best = candidate.device;
      best_bid = bid;
    }
  }
  return best;
}

Bid Packer::RateDevice(uint64_t bytes, const DeviceLoad& load) const {
  // A candidate that is short of room counts as filled exactly.
  return Rate({.share = std::min(bytes, load.free_bytes)},
              {.free = {load.free_bytes}});
}

}  // namespace berth::internal
