#include "placement/policies/least_loaded.h"

#include <limits>

#include "core/size.h"

namespace berth::internal {
namespace {

// A queued request counts as this many bytes of backlog: what a link transfers
// in the time that one request takes to handle.
constexpr double kBytesPerRequest = 16 * kKiB;
// A backlog of this size, about 5 ms of copying, scores half of kWorkWeight.
constexpr double kHalfBusyBytes = 256 * kMiB;
// Queued work drains quickly but allocations stay, so work weighs less.
constexpr double kWorkWeight = 0.5;

}  // namespace

double LoadScore(const DeviceLoad& load, uint64_t bytes) {
  const double memory =
      static_cast<double>(load.total_bytes - load.free_bytes + bytes) /
      static_cast<double>(load.total_bytes);
  if (load.bytes_in_flight == 0 && load.queue_depth == 0) return memory;
  const double backlog =
      static_cast<double>(load.bytes_in_flight) +
      static_cast<double>(load.queue_depth) * kBytesPerRequest;
  return memory + kWorkWeight * backlog / (backlog + kHalfBusyBytes);
}

double LeastLoaded::Score(const PlacementRequest& request,
                          const Candidate& candidate) const {
  return LoadScore(*candidate.load, request.bytes);
}

// Same result as Policy::Choose, without a virtual call for each device.
int LeastLoaded::Choose(const PlacementRequest& request,
                        std::span<const Candidate> candidates) {
  int best = candidates.front().device;
  double best_score = std::numeric_limits<double>::infinity();
  for (const Candidate& candidate : candidates) {
    const double score = LoadScore(*candidate.load, request.bytes);
    if (score < best_score) {
      best = candidate.device;
      best_score = score;
    }
  }
  return best;
}

}  // namespace berth::internal
