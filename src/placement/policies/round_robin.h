#ifndef BERTH_PLACEMENT_POLICIES_ROUND_ROBIN_H_
#define BERTH_PLACEMENT_POLICIES_ROUND_ROBIN_H_

#include <cstdint>
#include <span>
#include <vector>

#include "berth/policy.h"

namespace berth::internal {

// Picks the least recently chosen device. Unlike a rotating index, this stays
// fair when requests that allow different devices alternate.
class RoundRobin final : public Policy {
 public:
  // The turn on which the device was last chosen, or 0 if it never was.
  double Score(const PlacementRequest& /*request*/,
               const Candidate& candidate) const override {
    return candidate.device < std::ssize(last_turns_)
               ? static_cast<double>(last_turns_[candidate.device])
               : 0;
  }

  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) override {
    const int device = Policy::Choose(request, candidates);
    if (device >= std::ssize(last_turns_)) last_turns_.resize(device + 1);
    last_turns_[device] = ++turn_;
    return device;
  }

 private:
  uint64_t turn_ = 0;
  std::vector<uint64_t> last_turns_;  // By device.
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_ROUND_ROBIN_H_
