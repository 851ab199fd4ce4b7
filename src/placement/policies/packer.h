#ifndef BERTH_PLACEMENT_POLICIES_PACKER_H_
#define BERTH_PLACEMENT_POLICIES_PACKER_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "berth/policy.h"
#include "placement/policies/node.h"

namespace berth::internal {

// The cheapest way to place a shape on one node. The default means no fit.
struct Rating {
  double cost = std::numeric_limits<double>::infinity();
  uint64_t tie_break = 0;
  size_t first_gpu = 0;

  bool Beats(const Rating& other) const {
    return cost != other.cost ? cost < other.cost : tie_break < other.tie_break;
  }
};

// Base class for bin-packing policies, which rate a Shape on a Node. Treats
// each device as a one-GPU node, and picks the first with the cheapest Rating.
class Packer : public Policy {
 public:
  void Observe(const PlacementRequest& request) final;
  // The cost of placing the request on the candidate device.
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const final;
  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) final;

  // Records a request. Returns whether earlier ratings are now out of date.
  virtual bool Learn(const Shape& /*shape*/) { return false; }
  // Returns the best rating for `shape` on `node`. Requires node.Fits(shape).
  virtual Rating Rate(const Shape& shape, const Node& node) const = 0;
  // Does what Rate does, for one GPU and no other resources. Requires `share`
  // <= `free`. An override must return the same Rating, only faster.
  virtual Rating RateDevice(uint64_t share, uint64_t free) const {
    return Rate({.share = share}, {.free = {free}});
  }

 private:
  Rating RatingOf(const Candidate& candidate, uint64_t bytes) const;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_PACKER_H_
