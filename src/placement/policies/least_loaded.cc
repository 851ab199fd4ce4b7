#include "placement/policies/least_loaded.h"

#include <limits>

#include "core/size.h"

namespace berth::internal {
namespace {

// A queued request counts as this much copying, which is what a link moves in
// the time that a request takes to handle.
constexpr double kBytesPerRequest = 16 * kKiB;
// A backlog of this size, some 5 ms of work, gets half of the weight below.
constexpr double kHalfBusyBytes = 256 * kMiB;
// A queue drains in moments and an allocation stays, so work weighs less.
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

// What Policy::Choose does, less a virtual call for each device.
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
