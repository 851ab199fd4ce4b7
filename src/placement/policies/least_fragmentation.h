#ifndef BERTH_PLACEMENT_POLICIES_LEAST_FRAGMENTATION_H_
#define BERTH_PLACEMENT_POLICIES_LEAST_FRAGMENTATION_H_

#include <array>
#include <cstdint>
#include <vector>

#include "placement/policies/node.h"
#include "placement/policies/packer.h"
#include "placement/policies/shape_histogram.h"

namespace berth::internal {

// Chooses the node and GPUs where waste rises least; ties go to the fullest
// node. Based on fragmentation gradient descent (Weng et al., USENIX ATC 2023).
// A node's waste is the free GPU capacity that
//  - a request drawn from the recent ones (the mix) could not use, or
//  - is stranded, as the node lacks the extras that requests use along with it.
class LeastFragmentation final : public Packer {
 public:
  // The mix is rebuilt whenever the request count doubles, up to this many, and
  // then from each full window of this size, so old workloads are forgotten.
  static constexpr uint64_t kWindowRequests = 16384;

  bool Learn(const Shape& shape) override;
  // The cost is the rise in waste, which may be negative.
  Rating Rate(const Shape& shape, const Node& node) const override;
  Rating RateDevice(uint64_t share, uint64_t free) const override;

 private:
  // Requests whose shapes differ only in `share`. All the service's requests
  // form one family, so rating a device takes two binary searches.
  struct Family {
    Shape shape = {};
    std::vector<uint64_t> shares = {};  // Ascending.
    // Element i is the number of requests with one of the first i shares.
    std::vector<uint64_t> counts = {0};
  };

  void RebuildMix();
  // The sum, over the mix's requests, of the free GPU capacity each could use.
  double Usable(const Node& node) const;
  double Stranded(const Node& node) const;

  ShapeHistogram histogram_;
  uint64_t window_count_ = 0;
  uint64_t rebuild_at_ = 1;

  // Recent requests, grouped by shape. Requests for no GPU are left out.
  std::vector<Family> families_;
  uint64_t requests_ = 0;
  // How much CPU and host memory recent requests use per unit of GPU capacity.
  std::array<double, kExtraKinds> extra_per_share_ = {};
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_LEAST_FRAGMENTATION_H_
