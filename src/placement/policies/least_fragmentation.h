#ifndef BERTH_PLACEMENT_POLICIES_LEAST_FRAGMENTATION_H_
#define BERTH_PLACEMENT_POLICIES_LEAST_FRAGMENTATION_H_

#include <array>
#include <cstdint>
#include <vector>

#include "placement/policies/node.h"
#include "placement/policies/packer.h"
#include "placement/policies/shape_histogram.h"

namespace berth::internal {

// Takes the place where waste rises least, and of those the fullest node. After
// fragmentation gradient descent (Weng et al., USENIX ATC 2023). A node wastes
//  - the free GPU share that a request drawn from those seen could not use, and
//  - the free GPU share that its extras are too few to go with, at the rate at
//    which requests have used them.
class LeastFragmentation final : public Packer {
 public:
  // The mix is renewed when the number of requests seen doubles, up to this
  // many. After that it is the last full window, so old habits are forgotten.
  static constexpr uint64_t kWindowRequests = 16384;

  bool Learn(const Shape& shape) override;
  // The cost is the rise in waste, which may be negative.
  Bid Rate(const Shape& shape, const Node& node) const override;
  Bid RateDevice(uint64_t share, uint64_t free) const override;

 private:
  // Requests that differ only in share. The service's are all of one family,
  // so a bid there is two binary searches.
  struct Family {
    Shape shape = {};
    std::vector<uint64_t> shares = {};  // Rising.
    // Element i is the number of requests with one of the first i shares.
    std::vector<uint64_t> counts = {0};
  };

  void RenewMix();
  // The free share that each request of the mix could use, summed.
  double Usable(const Node& node) const;
  double Stranded(const Node& node) const;

  ShapeHistogram histogram_;
  uint64_t tallied_ = 0;
  uint64_t renew_at_ = 1;

  // The mix. Requests for no GPU can use none, so they are in no family.
  std::vector<Family> families_;
  uint64_t requests_ = 0;
  // 0 for an extra that nobody uses.
  std::array<double, kExtraKinds> extra_per_share_ = {};
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_LEAST_FRAGMENTATION_H_
