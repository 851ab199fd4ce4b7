// The statistics ("figures") of a simulation, shared by all output formats.

#ifndef BERTH_WORKLOAD_REPORT_FIGURES_H_
#define BERTH_WORKLOAD_REPORT_FIGURES_H_

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "workload/outcome_counter.h"
#include "workload/report/results.h"
#include "workload/simulator.h"

namespace berth::workload {

struct Figure {
  // The figure's name in JSON and CSV.
  const char* key;
  std::variant<uint64_t, double> value;
  // The column heading in text and HTML, which omit the figure if it is null.
  const char* heading = nullptr;
  std::string text = {};
};

// Utilisation, imbalance and affinity hits, of a simulation or a replay.
std::vector<Figure> BalanceFigures(const PlacementOutcome& outcome);
// Both functions list the same keys, in the same order, for any simulation.
std::vector<Figure> Figures(const Simulation& simulation);
std::vector<Figure> ClusterFigures(const ClusterReport::Run& run);

// A run's settings. Only those that `sweep` varies have a heading.
std::vector<Figure> SettingFigures(const RunSettings& settings,
                                   const SweepOptions& sweep);

// The figure's value as a floating-point number.
double Magnitude(const Figure& figure);

// Says how the trace was read: "vidur format, times in seconds, spanning 58
// min".
std::string DescribeReading(const Trace& trace);

// What was simulated, as labels and values. The trace's name is not escaped.
std::vector<std::pair<std::string, std::string>> Conditions(
    const SimulateReport& report);
std::vector<std::pair<std::string, std::string>> Conditions(
    const ClusterReport& report);

double Seconds(Nanos time);
// Formats a time as "0", "12.5 us" or "3.21 s".
std::string TimeText(Nanos time);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_FIGURES_H_
