#ifndef BERTH_PLACEMENT_POLICIES_PACKER_H_
#define BERTH_PLACEMENT_POLICIES_PACKER_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "berth/policy.h"
#include "placement/policies/node.h"

namespace berth::internal {

// The best way to put a shape on one node. By default, there is none.
struct Bid {
  double cost = std::numeric_limits<double>::infinity();
  uint64_t tie_break = 0;
  size_t first_gpu = 0;

  bool Beats(const Bid& other) const {
    return cost != other.cost ? cost < other.cost : tie_break < other.tie_break;
  }
};

// A policy written for nodes and shapes. It serves the service's devices as the
// simplest case of those, and takes the first whose bid is not beaten.
class Packer : public Policy {
 public:
  void Observe(const PlacementRequest& request) final;
  // The cost of the device's bid.
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const final;
  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) final;

  // Notes a request. Returns whether earlier bids are now out of date.
  virtual bool Learn(const Shape& /*shape*/) { return false; }
  // `shape` fits `node`.
  virtual Bid Rate(const Shape& shape, const Node& node) const = 0;
  // The same for a node of one GPU and no extras, where `share` fits. An
  // override gives the same bid, only faster.
  virtual Bid RateDevice(uint64_t share, uint64_t free) const {
    return Rate({.share = share}, {.free = {free}});
  }

 private:
  Bid BidOf(const Candidate& candidate, uint64_t bytes) const;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_PACKER_H_
