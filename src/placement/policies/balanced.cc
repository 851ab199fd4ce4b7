#include "placement/policies/balanced.h"

#include <algorithm>
#include <limits>

#include "placement/policies/least_loaded.h"

namespace berth::internal {
namespace {

// As for queued copies, work weighs less than memory, which stays in use.
constexpr double kLaunchWeight = 0.5;
// This many unfinished launches score half of kLaunchWeight.
constexpr double kHalfBusyLaunches = 4;

uint64_t FreeBytesOf(const Candidate& candidate) {
  return candidate.load->free_bytes;
}

}  // namespace

void Balanced::Observe(const PlacementRequest& request) {
  ++observed_;
  while (!largest_.empty() && largest_.back().bytes <= request.bytes)
    largest_.pop_back();
  largest_.push_back({observed_, request.bytes});
  if (observed_ - largest_.front().number >= kWindowRequests)
    largest_.pop_front();
}

double Balanced::Score(const PlacementRequest& request,
                       const Candidate& candidate) const {
  const double score = LoadScore(*candidate.load, request.bytes);
  if (candidate.load->launches == 0) return score;
  const double launches = candidate.load->launches;
  return score + kLaunchWeight * launches / (launches + kHalfBusyLaunches);
}

int Balanced::Choose(const PlacementRequest& request,
                     std::span<const Candidate> candidates) {
  if (IsTight(request, candidates))
    return std::ranges::min(candidates, {}, FreeBytesOf).device;
  // As Policy::Choose, without a virtual call for each device.
  int best = candidates.front().device;
  double best_score = std::numeric_limits<double>::infinity();
  for (const Candidate& candidate : candidates) {
    if (const double score = Score(request, candidate); score < best_score) {
      best = candidate.device;
      best_score = score;
    }
  }
  return best;
}

// Whether the largest recent request would fit no more times than there are
// pairs of devices. A size that fits nowhere now, such as that of the weights
// that fill each device, has no room to protect, so the next largest counts.
bool Balanced::IsTight(const PlacementRequest& request,
                       std::span<const Candidate> candidates) const {
  // Packing requests of one size makes no room for more of them.
  if (largest_.empty() || largest_.front().bytes <= request.bytes) return false;
  const uint64_t most_free =
      FreeBytesOf(std::ranges::max(candidates, {}, FreeBytesOf));
  const auto large = std::ranges::partition_point(
      largest_, [&](const Seen& seen) { return seen.bytes > most_free; });
  if (large == largest_.end() || large->bytes == 0) return false;
  const uint64_t devices = candidates.size() + request.full_devices;
  uint64_t fits = 0;
  for (const Candidate& candidate : candidates) {
    fits += FreeBytesOf(candidate) / large->bytes;
    if (2 * fits > devices) return false;
  }
  return true;
}

}  // namespace berth::internal
