#ifndef BERTH_CLI_LOAD_CHART_H_
#define BERTH_CLI_LOAD_CHART_H_

#include <cstddef>
#include <string>

#include "workload/outcome_counter.h"
#include "workload/traces/trace.h"

namespace berth::cli {

// An SVG element with a line for each device. Its time axis runs to `span`,
// which is above zero.
std::string LoadChart(const workload::Timeline& timeline, workload::Nanos span);

// The colour of the device's line, in CSS syntax.
std::string DeviceColour(size_t device);

}  // namespace berth::cli

#endif  // BERTH_CLI_LOAD_CHART_H_
