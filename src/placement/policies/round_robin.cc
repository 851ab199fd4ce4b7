#include "placement/policies/round_robin.h"

namespace berth::internal {

double RoundRobin::Score(const PlacementRequest& /*request*/,
                         const Candidate& candidate) const {
  return candidate.device < std::ssize(last_turns_)
             ? static_cast<double>(last_turns_[candidate.device])
             : 0;
}

int RoundRobin::Choose(const PlacementRequest& request,
                       std::span<const Candidate> candidates) {
  const int device = Policy::Choose(request, candidates);
  if (device >= std::ssize(last_turns_)) last_turns_.resize(device + 1);
  last_turns_[device] = ++turn_;
  return device;
}

}  // namespace berth::internal
