// The HTML report of `berth simulate`.

#ifndef BERTH_CLI_HTML_OUTPUT_H_
#define BERTH_CLI_HTML_OUTPUT_H_

#include <cstddef>
#include <string>

#include "cli/results.h"

namespace berth::cli {

// Points in each chart. This keeps a page under 2 MiB for any trace and fleet.
inline constexpr size_t kChartPoints = 2048;

// A self-contained page, with no script and no external resources.
std::string ToHtml(const SimulateReport& report);

}  // namespace berth::cli

#endif  // BERTH_CLI_HTML_OUTPUT_H_
