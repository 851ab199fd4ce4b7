#include "placement/policies/best_fit.h"

#include <cmath>

namespace berth::internal {
namespace {

double Points(uint64_t amount, double point_size) {
  return point_size == 0 ? 0 : static_cast<double>(amount) / point_size;
}

}  // namespace

Bid BestFit::Rate(const Shape& shape, const Node& node) const {
  double left =
      Points(node.TotalFree() - shape.gpus * shape.share, points_.share);
  for (size_t kind = 0; kind < kExtraKinds; ++kind) {
    left +=
        Points(node.extras[kind] - shape.extras[kind], points_.extras[kind]);
  }
  return {.cost = std::ceil(left), .first_gpu = node.FullestGpuWithRoom(shape)};
}

}  // namespace berth::internal
