#ifndef BERTH_CLI_TOP_OUTPUT_H_
#define BERTH_CLI_TOP_OUTPUT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "berth/cluster.h"

namespace berth::cli {

// One view of `berth top`, truncated to `most_lines`. The totals and the nodes
// that are down come first, so that they survive truncation.
std::string ToText(const std::vector<NodeStats>& nodes,
                   size_t most_lines = SIZE_MAX);

}  // namespace berth::cli

#endif  // BERTH_CLI_TOP_OUTPUT_H_
