#ifndef BERTH_PLACEMENT_POLICIES_BEST_FIT_H_
#define BERTH_PLACEMENT_POLICIES_BEST_FIT_H_

#include <array>
#include <cmath>

#include "placement/policies/node.h"
#include "placement/policies/packer.h"

namespace berth::internal {

// How much leftover of each resource adds 1 to the cost. 0 ignores a resource.
struct PointSizes {
  double share = 1;
  std::array<double, kExtraKinds> extras = {};
};

// Chooses the node with the least left over, in whole PointSizes units, and on
// it the fullest GPUs that fit. In a Service, the unit is one byte.
class BestFit final : public Packer {
 public:
  explicit BestFit(PointSizes points = {}) : points_(points) {}

  Rating Rate(const Shape& shape, const Node& node) const override {
    double left =
        Points(node.TotalFree() - shape.gpus * shape.share, points_.share);
    for (size_t kind = 0; kind < kExtraKinds; ++kind) {
      left +=
          Points(node.extras[kind] - shape.extras[kind], points_.extras[kind]);
    }
    return {.cost = std::ceil(left),
            .first_gpu = node.FullestGpuWithRoom(shape)};
  }

 private:
  static double Points(uint64_t amount, double point_size) {
    return point_size == 0 ? 0 : static_cast<double>(amount) / point_size;
  }

  PointSizes points_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_BEST_FIT_H_
