#ifndef BERTH_PLACEMENT_POLICIES_NODE_H_
#define BERTH_PLACEMENT_POLICIES_NODE_H_

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <numeric>

namespace berth::internal {

inline constexpr size_t kMaxNodeGpus = 16;
inline constexpr uint64_t kAnyModel = ~uint64_t{0};

// "Extras" are a node's resources other than GPUs, such as CPU and host memory.
inline constexpr size_t kExtraKinds = 2;
using Extras = std::array<uint64_t, kExtraKinds>;

// What a request needs from one node. The service's requests set only `share`.
struct Shape {
  size_t gpus = 1;
  Extras extras = {};
  // A bit for each acceptable GPU model.
  uint64_t models = kAnyModel;
  // Capacity needed on each GPU. Last, so that similar shapes sort together.
  uint64_t share = 0;

  friend auto operator<=>(const Shape&, const Shape&) = default;
};

// What is free on a machine, as packing policies see it. A device of the
// service is a node with one GPU, counted in bytes, and no extras.
struct Node {
  size_t gpus = 1;
  // Free capacity of each of the `gpus` interchangeable GPUs, sorted ascending.
  std::array<uint64_t, kMaxNodeGpus> free = {};
  Extras extras = {};
  // The node's GPU model, as one bit of Shape::models.
  uint64_t model = 1;

  uint64_t TotalFree() const {
    return std::accumulate(free.begin(), free.begin() + gpus, uint64_t{0});
  }

  // Whether the node meets all of `shape`'s needs except free GPU capacity.
  bool Suits(const Shape& shape) const {
    for (size_t kind = 0; kind < kExtraKinds; ++kind) {
      if (extras[kind] < shape.extras[kind]) return false;
    }
    return shape.gpus <= gpus && (shape.models & model) != 0;
  }

  bool Fits(const Shape& shape) const {
    return Suits(shape) &&
           (shape.gpus == 0 || free[gpus - shape.gpus] >= shape.share);
  }

  // The index of the fullest GPU with room for `shape`. Requires Fits(shape).
  size_t FullestGpuWithRoom(const Shape& shape) const {
    return std::lower_bound(free.begin(), free.begin() + gpus, shape.share) -
           free.begin();
  }

  // Places `shape` on the GPUs from `first_gpu` on, which must have room.
  void Take(const Shape& shape, size_t first_gpu) {
    for (size_t i = 0; i < shape.gpus; ++i) free[first_gpu + i] -= shape.share;
    if (gpus > 1) std::sort(free.begin(), free.begin() + gpus);
    for (size_t kind = 0; kind < kExtraKinds; ++kind) {
      extras[kind] -= shape.extras[kind];
    }
  }
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_NODE_H_
