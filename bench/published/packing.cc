#include "bench/published/packing.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "placement/policies/seeded_rng.h"

namespace berth::published {
namespace {

using internal::Node;
using internal::Rating;
using internal::Shape;

// Stops DrawTrial from running almost for ever on pods with next to no demand.
constexpr size_t kMaxArrivals = 1'000'000;
// Bounds the cache for lists in which few pods are alike.
constexpr size_t kMaxCachedRatings = 1'000'000;

// std::shuffle differs between platforms.
template <typename T>
void Shuffle(std::vector<T>& items, internal::SeededRng& rng) {
  for (size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1], items[rng.Below(left)]);
  }
}

double PercentAllocated(const ClusterTrace& after, uint64_t capacity) {
  return 100 * static_cast<double>(capacity - after.Capacity()) /
         static_cast<double>(capacity);
}

// Every node's rating for one pod shape. A pod changes one node, so most stay
// valid.
struct CachedRatings {
  std::vector<Rating> ratings;
  // How many entries of the list of changed nodes `ratings` already reflects.
  size_t changes_seen = 0;
};

DeviceLoad AsDevice(const Node& node) {
  return {.free_bytes = node.TotalFree(),
          .total_bytes = std::max<uint64_t>(node.gpus * kWholeGpu, 1)};
}

size_t ChooseFirstGpu(const Shape& pod, const Node& node, Policy& policy) {
  if (pod.gpus == 0) return 0;
  std::vector<DeviceLoad> loads(node.gpus);
  std::vector<Candidate> candidates;
  for (size_t gpu = node.FullestGpuWithRoom(pod); gpu + pod.gpus <= node.gpus;
       ++gpu) {
    loads[gpu] = {.free_bytes = node.free[gpu], .total_bytes = kWholeGpu};
    candidates.push_back({static_cast<int>(gpu), &loads[gpu]});
  }
  return policy.Choose({.bytes = pod.share}, candidates);
}

}  // namespace

absl::StatusOr<ClusterTrace> DrawTrial(const ClusterTrace& listed,
                                       uint64_t seed) {
  internal::SeededRng rng(seed);
  std::vector<Shape> pods = listed.pods;
  Shuffle(pods, rng);
  ClusterTrace trial = {.pods = {}, .nodes = listed.nodes};
  Shuffle(trial.nodes, rng);
  const uint64_t limit = listed.Capacity() * 13 / 10;
  uint64_t demand = 0;
  for (size_t i = 0; i < kMaxArrivals; ++i) {
    const Shape& pod = pods[i < pods.size() ? i : rng.Below(pods.size())];
    demand += pod.gpus * pod.share;
    if (demand > limit) return trial;
    trial.pods.push_back(pod);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      kMaxArrivals, " of these pods do not ask for 130% of the GPUs"));
}

double PackByRatings(ClusterTrace trial, internal::Packer& packer) {
  const uint64_t capacity = trial.Capacity();
  std::vector<Node>& nodes = trial.nodes;
  std::map<Shape, CachedRatings> cache;
  std::vector<size_t> changed;
  for (const Shape& pod : trial.pods) {
    if (packer.Learn(pod) || cache.size() * nodes.size() > kMaxCachedRatings) {
      cache.clear();
    }
    const auto rate = [&](const Node& node) {
      return node.Fits(pod) ? packer.Rate(pod, node) : Rating();
    };
    auto& [ratings, changes_seen] = cache[pod];
    if (ratings.empty() || changed.size() - changes_seen > nodes.size()) {
      ratings.resize(nodes.size());
      std::transform(nodes.begin(), nodes.end(), ratings.begin(), rate);
    } else {
      for (size_t i = changes_seen; i < changed.size(); ++i) {
        ratings[changed[i]] = rate(nodes[changed[i]]);
      }
    }
    changes_seen = changed.size();

    size_t best = 0;
    for (size_t i = 1; i < ratings.size(); ++i) {
      if (ratings[i].Beats(ratings[best])) best = i;
    }
    if (!nodes[best].Fits(pod)) continue;  // Then none does.
    nodes[best].Take(pod, ratings[best].first_gpu);
    changed.push_back(best);
  }
  return PercentAllocated(trial, capacity);
}

double PackByChoices(ClusterTrace trial, Policy& policy) {
  const uint64_t capacity = trial.Capacity();
  std::vector<Node>& nodes = trial.nodes;
  std::vector<DeviceLoad> loads(nodes.size());
  std::transform(nodes.begin(), nodes.end(), loads.begin(), AsDevice);
  std::vector<Candidate> candidates;
  for (const Shape& pod : trial.pods) {
    const PlacementRequest request = {.bytes = pod.gpus * pod.share};
    policy.Observe(request);
    candidates.clear();
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (nodes[i].Fits(pod)) {
        candidates.push_back({static_cast<int>(i), &loads[i]});
      }
    }
    if (candidates.empty()) continue;
    const int chosen = policy.Choose(request, candidates);
    Node& node = nodes[chosen];
    node.Take(pod, ChooseFirstGpu(pod, node, policy));
    loads[chosen] = AsDevice(node);
  }
  return PercentAllocated(trial, capacity);
}

}  // namespace berth::published
