// Results for spreadsheets. Columns may be added at the end.

#ifndef BERTH_CLI_CSV_OUTPUT_H_
#define BERTH_CLI_CSV_OUTPUT_H_

#include <string>

#include "cli/results.h"

namespace berth::cli {

// A header, and a row for each policy.
std::string ToCsv(const SimulateReport& report);
// A header, and a row for each policy and number of placers.
std::string ToCsv(const ClusterReport& report);

}  // namespace berth::cli

#endif  // BERTH_CLI_CSV_OUTPUT_H_
