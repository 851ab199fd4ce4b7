#include "workload/report/charts.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "workload/report/figures.h"
#include "workload/report/svg_plot.h"

namespace berth::workload {
namespace {

using Run = SimulateReport::Run;

struct Metric {
  const char* name;
  const char* title;
  double (*of)(const Simulation&);
};

constexpr Metric kRejected = {
    "rejected", "Rejected requests",
    [](const Simulation& run) { return static_cast<double>(run.rejected); }};
constexpr Metric kImbalance = {
    "imbalance", "Imbalance, %",
    [](const Simulation& run) { return 100 * run.imbalance; }};
constexpr Metric kP99Wait = {
    "p99_wait", "p99 wait, s",
    [](const Simulation& run) { return Seconds(run.wait.p99); }};

// A metric over the seeds.
struct SeedSpread {
  double least = 0;
  double mean = 0;
  double most = 0;
};

size_t RunsPerCombination(const SimulateReport& report) {
  const SweepOptions& sweep = report.sweep;
  return report.runs.size() /
         (sweep.load_factors.size() * sweep.snapshot_delays.size() *
          sweep.waits.size() * sweep.seeds.size());
}

// `first` is the index of the run with the first seed.
SeedSpread OverSeeds(const SimulateReport& report, size_t first,
                     const Metric& metric) {
  std::vector<double> values(report.sweep.seeds.size());
  for (size_t seed = 0; seed < values.size(); ++seed)
    values[seed] = metric.of(
        report.runs[first + seed * RunsPerCombination(report)].simulation);
  const auto [least, most] = std::ranges::minmax(values);
  return {least,
          std::reduce(values.begin(), values.end()) /
              static_cast<double>(values.size()),
          most};
}

// A setting that a sweep may vary.
struct SweptSetting {
  // Its place in SettingFigures.
  size_t index;
  size_t values;
  // How many runs lie between one value and the next.
  size_t stride;
};

Chart Curves(const SimulateReport& report, const SweptSetting& setting,
             const Metric& metric) {
  // The first run with each value, in the order of the values.
  std::map<double, size_t> first_runs;
  const auto figure_of = [&](size_t run) {
    return SettingFigures(report.runs[run].settings,
                          report.sweep)[setting.index];
  };
  for (size_t i = 0; i < setting.values; ++i)
    first_runs[Magnitude(figure_of(i * setting.stride))] = i * setting.stride;

  // Times run over orders of magnitude from 0 to infinity, so they are evenly
  // spaced. Load factors are to scale.
  const bool is_to_scale = setting.index == 0;
  const Figure any = figure_of(0);
  Axis x = {any.heading};
  std::vector<double> places;
  double most = 0;
  for (const auto& [value, run] : first_runs) {
    places.push_back(is_to_scale ? value : static_cast<double>(places.size()));
    for (size_t policy = 0; policy < RunsPerCombination(report); ++policy)
      most = std::max(most, OverSeeds(report, run + policy, metric).most);
  }
  x.start = places.front();
  x.end = places.back();
  const double* place = places.data();
  for (const auto& [value, run] : first_runs) {
    // Leave out the labels that would overlap.
    if (x.ticks.empty() ||
        *place - x.ticks.back().first > (x.end - x.start) / 11)
      x.ticks.emplace_back(*place, figure_of(run).text);
    ++place;
  }

  SvgPlot plot(absl::StrCat(metric.title, ", by ", any.heading), x,
               Axis::UpTo(metric.title, most));
  for (size_t policy = 0; policy < RunsPerCombination(report); ++policy) {
    std::vector<SvgPlot::Point> means, band, lower_edge;
    for (const auto& [value, run] : first_runs) {
      const double at = places[means.size()];
      const SeedSpread spread = OverSeeds(report, run + policy, metric);
      plot.AddMarker(policy,
                     means.emplace_back(SvgPlot::Point{at, spread.mean}));
      band.push_back({at, spread.most});
      lower_edge.push_back({at, spread.least});
    }
    band.insert(band.end(), lower_edge.rbegin(), lower_edge.rend());
    if (report.sweep.seeds.size() > 1) plot.AddBand(policy, band);
    plot.AddLine(policy, means);
    plot.AddLegend(policy, report.runs[policy].policy);
  }
  return {absl::StrCat(metric.name, "_by_", any.key), plot.ToSvg()};
}

// From empty to full, by tenths. They darken evenly, so they also print in
// grey.
constexpr int kHeatLevels = 10;

std::string HeatColour(int level) {
  const double share = level / (kHeatLevels - 1.0);
  const auto mix = [share](int light, int middle, int dark) {
    return std::lround(share < 0.5 ? std::lerp(light, middle, 2 * share)
                                   : std::lerp(middle, dark, 2 * share - 1));
  };
  return absl::StrFormat("#%02x%02x%02x", mix(246, 72, 14), mix(250, 170, 30),
                         mix(214, 186, 96));
}

// The level of each of `columns` equal parts of `span`, from the mean of the
// device's samples in that part.
std::vector<int> HeatRow(const Timeline& timeline, size_t device,
                         size_t columns, Nanos span) {
  const double samples_per_column =
      Seconds(span) / Seconds(timeline.step) / static_cast<double>(columns);
  const auto sample_at = [&](size_t column) {
    return static_cast<size_t>(
        std::min(static_cast<double>(column) * samples_per_column, 1e18));
  };
  std::vector<int> levels(columns);
  for (size_t column = 0; column < columns; ++column) {
    const size_t first = sample_at(column);
    const size_t end = std::max(sample_at(column + 1), first + 1);
    double sum = 0;
    // After its last sample, a device is empty.
    for (size_t i = first; i < std::min(end, timeline.samples.size()); ++i)
      sum += timeline.samples[i][device];
    levels[column] = std::min(
        static_cast<int>(sum / static_cast<double>(end - first) * kHeatLevels),
        kHeatLevels - 1);
  }
  return levels;
}

// One path for each level, with a stroke for each stretch of cells, keeps the
// image small.
std::string HeatCells(const Timeline& timeline, size_t devices, size_t columns,
                      Nanos span) {
  std::vector<std::string> paths(kHeatLevels);
  for (size_t device = 0; device < devices; ++device) {
    const std::vector<int> levels = HeatRow(timeline, device, columns, span);
    // Where each level's last stroke in this row ended.
    std::map<int, size_t> pen;
    for (size_t start = 0, end = 0; start < columns; start = end) {
      const int level = levels[start];
      while (end < columns && levels[end] == level) ++end;
      if (pen.contains(level)) {
        absl::StrAppend(&paths[level], "m", start - pen[level], " 0h",
                        end - start);
      } else {
        absl::StrAppend(&paths[level], "M", start, " ", device, "h",
                        end - start);
      }
      pen[level] = end;
    }
  }
  std::string svg = absl::StrFormat(
      "<g fill='none' shape-rendering='crispEdges' transform='translate(%g %g) "
      "scale(%g %g) translate(0 .5)'>",
      SvgPlot::kLeft, SvgPlot::kTop,
      SvgPlot::kWidth / static_cast<double>(columns),
      SvgPlot::kHeight / static_cast<double>(devices));
  for (int level = 0; level < kHeatLevels; ++level)
    absl::StrAppendFormat(&svg, "<path stroke='%s' d='%s'/>", HeatColour(level),
                          paths[level]);
  return svg + "</g>";
}

// Ends at `span` exactly, with ticks at round numbers of one unit.
Axis TimeAxis(Nanos span) {
  constexpr std::pair<const char*, double> kUnits[] = {
      {"days", 86400}, {"h", 3600},  {"min", 60},
      {"s", 1},        {"ms", 1e-3}, {"us", 1e-6}};
  const auto* unit = std::begin(kUnits);
  while (unit + 1 != std::end(kUnits) && Seconds(span) < 5 * unit->second)
    ++unit;
  const double end = Seconds(span) / unit->second;
  Axis axis = Axis::UpTo(absl::StrCat("Time, ", unit->first), end);
  axis.end = end;
  std::erase_if(axis.ticks,
                [end](const auto& tick) { return tick.first > end; });
  return axis;
}

std::string HeatLegend() {
  constexpr double kX = SvgPlot::kLeft + SvgPlot::kWidth + 16;
  constexpr double kStep = 20;
  std::string svg = absl::StrFormat("<text x='%g' y='%g'>Memory in use</text>",
                                    kX, SvgPlot::kTop + 10);
  for (int level = 0; level <= kHeatLevels; ++level) {
    const double y = SvgPlot::kTop + 28 + kStep * (kHeatLevels - level);
    if (level > 0) {
      absl::StrAppendFormat(
          &svg, "<rect x='%g' y='%g' width='16' height='%g' fill='%s'/>", kX, y,
          kStep, HeatColour(level - 1));
    }
    if (level % 2 == 0) {
      absl::StrAppendFormat(&svg, "<text x='%g' y='%g'>%d%%</text>", kX + 22,
                            y + 4, 100 * level / kHeatLevels);
    }
  }
  return svg;
}

}  // namespace

Chart TradeOffChart(const SimulateReport& report) {
  std::vector<std::pair<SeedSpread, SeedSpread>> points;
  SvgPlot::Point most;
  for (size_t policy = 0; policy < RunsPerCombination(report); ++policy) {
    const auto& [x, y] =
        points.emplace_back(OverSeeds(report, policy, kImbalance),
                            OverSeeds(report, policy, kRejected));
    most = {std::max(most.x, x.most), std::max(most.y, y.most)};
  }
  SvgPlot plot("Rejections against imbalance",
               Axis::UpTo(kImbalance.title, most.x),
               Axis::UpTo(kRejected.title, most.y));
  for (size_t policy = 0; policy < points.size(); ++policy) {
    const auto& [x, y] = points[policy];
    if (report.sweep.seeds.size() > 1) {
      plot.AddLine(policy, {{x.least, y.mean}, {x.most, y.mean}});
      plot.AddLine(policy, {{x.mean, y.least}, {x.mean, y.most}});
    }
    plot.AddMarker(policy, {x.mean, y.mean});
    plot.AddLegend(policy, report.runs[policy].policy);
  }
  return {"rejected_by_imbalance", plot.ToSvg()};
}

std::vector<Chart> SweepCharts(const SimulateReport& report) {
  const SweepOptions& sweep = report.sweep;
  const SweptSetting wait = {2, sweep.waits.size(),
                             RunsPerCombination(report) * sweep.seeds.size()};
  const SweptSetting delay = {1, sweep.snapshot_delays.size(),
                              wait.stride * wait.values};
  const SweptSetting load = {0, sweep.load_factors.size(),
                             delay.stride * delay.values};
  std::vector<Chart> charts;
  for (const SweptSetting& setting : {load, delay, wait}) {
    if (setting.values == 1) continue;
    charts.push_back(Curves(report, setting, kRejected));
    charts.push_back(Curves(report, setting, kImbalance));
    if (setting.index == wait.index ||
        sweep.waits.front() > absl::ZeroDuration())
      charts.push_back(Curves(report, setting, kP99Wait));
  }
  return charts;
}

std::vector<Chart> HeatMaps(const SimulateReport& report) {
  // This many cells in each map keep the built-in policies' page under 2 MiB.
  constexpr size_t kMostCells = 12288;
  const std::span<const Run> runs(report.runs.data(),
                                  RunsPerCombination(report));
  const size_t devices = runs.front().simulation.buffers_on.size();
  const size_t columns = std::min<size_t>(kMostCells / devices, 195);
  Nanos span(1);
  for (const Run& run : runs) span = std::max(span, run.simulation.span);

  const Axis time = TimeAxis(span);
  Axis device = {"Device", static_cast<double>(devices) - 0.5, -0.5};
  for (size_t i = 0; i < devices; i += (devices + 7) / 8)
    device.ticks.emplace_back(static_cast<double>(i), absl::StrCat(i));

  std::vector<Chart> charts;
  for (const Run& run : runs) {
    SvgPlot plot(run.policy, time, device);
    plot.AddElements(
        HeatCells(run.simulation.timeline, devices, columns, span));
    plot.AddElements(HeatLegend());
    charts.push_back({"memory_" + run.policy, plot.ToSvg()});
  }
  return charts;
}

}  // namespace berth::workload
