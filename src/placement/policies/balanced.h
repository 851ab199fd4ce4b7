#ifndef BERTH_PLACEMENT_POLICIES_BALANCED_H_
#define BERTH_PLACEMENT_POLICIES_BALANCED_H_

#include <cstdint>
#include <deque>
#include <span>

#include "berth/policy.h"

namespace berth::internal {

// Takes the least loaded device while there is room for the large requests that
// have been seen lately, and the best fit once that room is scarce.
class Balanced final : public Policy {
 public:
  // How many requests "lately" covers.
  static constexpr uint64_t kWindowRequests = 512;

  void Observe(const PlacementRequest& request) override;
  // LoadScore, plus up to a half for unfinished launches.
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override;
  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) override;

 private:
  struct Seen {
    uint64_t number;
    uint64_t bytes;
  };

  bool IsTight(const PlacementRequest& request,
               std::span<const Candidate> candidates) const;

  // The requests in the window that are larger than all later ones, oldest and
  // therefore largest first.
  std::deque<Seen> largest_;
  uint64_t observed_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_BALANCED_H_
