// Results as JSON. Keys may be added, but none changes its meaning.

#ifndef BERTH_CLI_JSON_OUTPUT_H_
#define BERTH_CLI_JSON_OUTPUT_H_

#include <string>
#include <vector>

#include "berth/cluster.h"
#include "cli/results.h"

namespace berth::cli {

// One object, ending in a newline. Bytes of a name that are not UTF-8 become
// U+FFFD.
std::string ToJson(const DevicesResult& result);
std::string ToJson(const ReplayResult& result);
std::string ToJson(const SimulateReport& report);
std::string ToJson(const ClusterReport& report);

// These give a single line, so that a reader need not wait for the exit.
std::string ToJson(const ServeResult& result);
std::string ToJson(const std::vector<NodeStats>& nodes);

}  // namespace berth::cli

#endif  // BERTH_CLI_JSON_OUTPUT_H_
