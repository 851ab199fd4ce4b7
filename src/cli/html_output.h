// Results for a browser.

#ifndef BERTH_CLI_HTML_OUTPUT_H_
#define BERTH_CLI_HTML_OUTPUT_H_

#include <cstddef>
#include <string>

#include "cli/results.h"

namespace berth::cli {

// For each chart. It keeps a page under 2 MiB, whatever the trace and fleet.
inline constexpr size_t kChartPoints = 2048;

// One page, which has no script and loads nothing.
std::string ToHtml(const SimulateReport& report);

}  // namespace berth::cli

#endif  // BERTH_CLI_HTML_OUTPUT_H_
