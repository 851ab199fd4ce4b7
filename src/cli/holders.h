// Adds up and formats who holds a cluster's memory.

#ifndef BERTH_CLI_HOLDERS_H_
#define BERTH_CLI_HOLDERS_H_

#include <array>
#include <string>
#include <vector>

#include "berth/cluster.h"

namespace berth::cli {

struct HolderColumn {
  const char* name;
  std::string Holder::*member;
};

inline constexpr auto kHolderColumns =
    std::to_array<HolderColumn>({{"client", &Holder::client},
                                 {"tenant", &Holder::tenant},
                                 {"label", &Holder::label}});

struct HoldersResult {
  // The columns whose values the rows have. Without any, the rows are the
  // nodes' own, and have a device and all three.
  std::vector<HolderColumn> by;
  // In descending order of bytes.
  std::vector<Holder> rows;
};

HoldersResult SumHolders(const std::vector<NodeStats>& nodes,
                         std::vector<HolderColumn> by);

}  // namespace berth::cli

#endif  // BERTH_CLI_HOLDERS_H_
