// The charts of a report, each as an SVG image.

#ifndef BERTH_WORKLOAD_REPORT_CHARTS_H_
#define BERTH_WORKLOAD_REPORT_CHARTS_H_

#include <string>
#include <vector>

#include "workload/report/results.h"

namespace berth::workload {

struct Chart {
  // For the saved file, without its extension.
  std::string name;
  std::string svg;
};

// A point for each policy, with the first value of each setting but the seed.
Chart TradeOffChart(const SimulateReport& report);

// Curves of the main figures against each setting that the sweep varies, with
// the first value of each other setting.
std::vector<Chart> SweepCharts(const SimulateReport& report);

// Each device's memory over time, for each run with the first settings.
std::vector<Chart> HeatMaps(const SimulateReport& report);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_CHARTS_H_
