#ifndef BERTH_PLACEMENT_POLICIES_BEST_FIT_H_
#define BERTH_PLACEMENT_POLICIES_BEST_FIT_H_

#include <array>

#include "placement/policies/node.h"
#include "placement/policies/packer.h"

namespace berth::internal {

// The leftover amount of each resource that costs one point. 0 ignores it.
struct PointSizes {
  double share = 1;
  std::array<double, kExtraKinds> extras = {};
};

// Chooses the node with the least left over, in whole points, and on it the
// fullest GPUs that fit. In the service, a point is one byte.
class BestFit final : public Packer {
 public:
  explicit BestFit(PointSizes points = {}) : points_(points) {}

  Bid Rate(const Shape& shape, const Node& node) const override;

 private:
  PointSizes points_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_BEST_FIT_H_
