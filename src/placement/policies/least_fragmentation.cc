#include "placement/policies/least_fragmentation.h"

#include <algorithm>

namespace berth::internal {
namespace {

bool DifferOnlyInShare(Shape a, const Shape& b) {
  a.share = b.share;
  return a == b;
}

// Counts the elements of `sorted` that are at most `limit`. Branch-free, since
// std::upper_bound's branches would dominate a decision's sixteen searches.
size_t CountUpTo(const std::vector<uint64_t>& sorted, uint64_t limit) {
  size_t first = 0;
  for (size_t left = sorted.size(); left > 1; left -= left / 2) {
    first += sorted[first + left / 2 - 1] <= limit ? left / 2 : 0;
  }
  return first + (sorted[first] <= limit ? 1 : 0);
}

}  // namespace

bool LeastFragmentation::Learn(const Shape& shape) {
  histogram_.Add(shape);
  if (++window_count_ < rebuild_at_) return false;
  RebuildMix();
  if (rebuild_at_ < kWindowRequests) {
    rebuild_at_ *= 2;
  } else {
    histogram_ = ShapeHistogram();
    window_count_ = 0;
  }
  return true;
}

Rating LeastFragmentation::Rate(const Shape& shape, const Node& node) const {
  const double usable = Usable(node);
  const double stranded = Stranded(node);
  const auto taken = static_cast<double>(shape.gpus * shape.share);
  const auto requests = static_cast<double>(std::max<uint64_t>(requests_, 1));
  const size_t tightest = node.FullestGpuWithRoom(shape);
  const size_t loosest = shape.gpus == 0 ? tightest : node.gpus - shape.gpus;
  Rating best = {.tie_break = node.TotalFree()};
  for (size_t gpu = tightest; gpu <= loosest; ++gpu) {
    // Skip GPUs as full as those just tried: the cost would be the same.
    if (gpu > tightest &&
        node.free[gpu - 1] == node.free[gpu + shape.gpus - 1]) {
      continue;
    }
    Node after = node;
    after.Take(shape, gpu);
    // Subtract before dividing, so that rounding cannot break a tie.
    const double rise = (usable - Usable(after)) / requests - taken +
                        (Stranded(after) - stranded);
    if (rise < best.cost) {
      best.cost = rise;
      best.first_gpu = gpu;
    }
  }
  return best;
}

// Like Rate, but builds no Node, which would triple the time of a decision.
Rating LeastFragmentation::RateDevice(uint64_t share, uint64_t free) const {
  if (families_.size() != 1 ||
      families_.front().shape !=
          Shape{.share = families_.front().shape.share}) {
    return Packer::RateDevice(share, free);
  }
  const Family& family = families_.front();
  const auto usable = [&](uint64_t room) {
    return static_cast<double>(room) *
           static_cast<double>(family.counts[CountUpTo(family.shares, room)]);
  };
  return {.cost = (usable(free) - usable(free - share)) /
                      static_cast<double>(requests_) -
                  static_cast<double>(share),
          .tie_break = free};
}

void LeastFragmentation::RebuildMix() {
  families_.clear();
  requests_ = 0;
  double total_share = 0;
  std::array<double, kExtraKinds> total_extras = {};
  for (const auto& [shape, count] : histogram_.Entries()) {
    requests_ += count;
    if (shape.gpus == 0) continue;
    if (families_.empty() ||
        !DifferOnlyInShare(families_.back().shape, shape)) {
      families_.push_back({.shape = shape});
    }
    Family& family = families_.back();
    family.shares.push_back(shape.share);
    family.counts.push_back(family.counts.back() + count);
    total_share += static_cast<double>(count * shape.gpus) *
                   static_cast<double>(shape.share);
    for (size_t kind = 0; kind < kExtraKinds; ++kind) {
      total_extras[kind] +=
          static_cast<double>(count) * static_cast<double>(shape.extras[kind]);
    }
  }
  for (size_t kind = 0; kind < kExtraKinds; ++kind) {
    extra_per_share_[kind] =
        total_share == 0 ? 0 : total_extras[kind] / total_share;
  }
}

double LeastFragmentation::Usable(const Node& node) const {
  double usable = 0;
  for (const Family& family : families_) {
    if (!node.Suits(family.shape)) continue;
    // The largest per-GPU request for which enough of the GPUs have room.
    const uint64_t largest = node.free[node.gpus - family.shape.gpus];
    for (size_t gpu = 0; gpu < node.gpus; ++gpu) {
      const uint64_t room = node.free[gpu];
      const size_t fitting = CountUpTo(family.shares, std::min(room, largest));
      usable += static_cast<double>(room) *
                static_cast<double>(family.counts[fitting]);
    }
  }
  return usable;
}

double LeastFragmentation::Stranded(const Node& node) const {
  double stranded = 0;
  for (size_t kind = 0; kind < kExtraKinds; ++kind) {
    if (extra_per_share_[kind] == 0) continue;
    const double served =
        static_cast<double>(node.extras[kind]) / extra_per_share_[kind];
    stranded =
        std::max(stranded, static_cast<double>(node.TotalFree()) - served);
  }
  return stranded;
}

}  // namespace berth::internal
