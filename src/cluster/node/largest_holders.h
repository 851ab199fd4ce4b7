#ifndef BERTH_CLUSTER_NODE_LARGEST_HOLDERS_H_
#define BERTH_CLUSTER_NODE_LARGEST_HOLDERS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "berth/cluster/holder.h"

namespace berth::cluster {

// A Holder that does not own its text, as a node can have millions.
struct HolderView {
  int device = 0;
  std::string_view client;
  std::string_view tenant;
  std::string_view label;
  uint64_t bytes = 0;
  uint64_t buffers = 0;
};

// Shortens `rows` to what NodeStats::holders describes. No bytes are left out.
std::vector<Holder> LargestHolders(std::vector<HolderView> rows);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_LARGEST_HOLDERS_H_
