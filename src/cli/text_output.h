#ifndef BERTH_CLI_TEXT_OUTPUT_H_
#define BERTH_CLI_TEXT_OUTPUT_H_

#include <string>

#include "cli/results.h"

namespace berth::cli {

std::string ToText(const DevicesResult& result);
std::string ToText(const ReplayResult& result);
std::string ToText(const SimulateReport& report);
std::string ToText(const ClusterReport& report);

}  // namespace berth::cli

#endif  // BERTH_CLI_TEXT_OUTPUT_H_
