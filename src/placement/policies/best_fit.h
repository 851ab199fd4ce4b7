#ifndef BERTH_PLACEMENT_POLICIES_BEST_FIT_H_
#define BERTH_PLACEMENT_POLICIES_BEST_FIT_H_

#include <array>

#include "placement/policies/node.h"
#include "placement/policies/packer.h"

namespace berth::internal {

// How much of each resource, left over, costs one point. 0 leaves it out.
struct PointSizes {
  double share = 1;
  std::array<double, kExtraKinds> extras = {};
};

// Takes the node that is left with least, in whole points, and there the
// tightest GPUs. For the service a point is a byte.
class BestFit final : public Packer {
 public:
  explicit BestFit(PointSizes points = {}) : points_(points) {}

  Bid Rate(const Shape& shape, const Node& node) const override;

 private:
  PointSizes points_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_BEST_FIT_H_
