// Formats the commands' results. Each format has its own *_output.cc.

#ifndef BERTH_CLI_OUTPUT_H_
#define BERTH_CLI_OUTPUT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "berth/cluster.h"
#include "cli/holders.h"
#include "cli/results.h"

namespace berth::cli {

std::string ToText(const DevicesResult& result);
std::string ToText(const ReplayResult& result);
std::string ToText(const SimulateReport& report);
std::string ToText(const ClusterReport& report);
std::string ToText(const BenchReport& report);
std::string ToText(const LoadResult& result);
std::string ToText(const HoldersResult& result);
// One view of `berth top`, truncated to `most_lines`. The totals and the nodes
// that are down come first, so that they survive truncation.
std::string ToText(const std::vector<NodeStats>& nodes,
                   size_t most_lines = SIZE_MAX);

// One object, ending in a newline. Keys may be added, but none changes its
// meaning. Bytes of a name that are not UTF-8 become U+FFFD.
std::string ToJson(const DevicesResult& result);
std::string ToJson(const ReplayResult& result);
std::string ToJson(const SimulateReport& report);
std::string ToJson(const ClusterReport& report);
std::string ToJson(const BenchReport& report);
std::string ToJson(const LoadResult& result);
std::string ToJson(const HoldersResult& result);
// These overloads give one line, so that a script can parse it before we exit.
std::string ToJson(const ServeResult& result);
std::string ToJson(const std::vector<NodeStats>& nodes);

}  // namespace berth::cli

#endif  // BERTH_CLI_OUTPUT_H_
