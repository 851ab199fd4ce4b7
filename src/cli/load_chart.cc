#include "cli/load_chart.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "cli/figures.h"

namespace berth::cli {
namespace {

// The plot area, inside an SVG view box of 620 by 230.
constexpr double kPlotLeft = 44;
constexpr double kPlotTop = 10;
constexpr double kPlotWidth = 544;
constexpr double kPlotHeight = 194;
constexpr int kDivisions = 4;

// These map a fraction of an axis, from 0 to 1, to an SVG coordinate.
double X(double share) { return kPlotLeft + share * kPlotWidth; }
double Y(double share) { return kPlotTop + (1 - share) * kPlotHeight; }

std::string Axes(workload::Nanos span) {
  std::string svg;
  for (int i = 0; i <= kDivisions; ++i) {
    const double share = static_cast<double>(i) / kDivisions;
    absl::StrAppendFormat(
        &svg, R"(<path d="M%g %gh%gM%g %gv%g" stroke="#ddd"/>)", kPlotLeft,
        Y(share), kPlotWidth, X(share), kPlotTop, kPlotHeight);
    absl::StrAppendFormat(
        &svg, R"(<text x="%g" y="%g" text-anchor="end">%g%%</text>)",
        kPlotLeft - 6, Y(share) + 4, 100 * share);
    absl::StrAppendFormat(
        &svg, R"(<text x="%g" y="%g" text-anchor="middle">%s</text>)", X(share),
        Y(0) + 18, TimeText(span / kDivisions * i));
  }
  return svg;
}

}  // namespace

std::string LoadChart(const workload::Timeline& timeline,
                      workload::Nanos span) {
  std::string svg = absl::StrFormat(
      R"(<svg viewBox="0 0 620 230" role="img" font-size="12" fill="#555">%s)",
      Axes(span));
  const double step = Seconds(timeline.step) / Seconds(span);
  const size_t devices =
      timeline.samples.empty() ? 0 : timeline.samples.front().size();
  for (size_t device = 0; device < devices; ++device) {
    absl::StrAppendFormat(
        &svg,
        "\n<polyline fill=\"none\" stroke=\"%s\" opacity=\".75\" points=\"",
        DeviceColour(device));
    double time = 0;
    for (const std::vector<double>& shares : timeline.samples) {
      absl::StrAppendFormat(&svg, "%.1f,%.1f ", X(time), Y(shares[device]));
      time += step;
    }
    absl::StrAppendFormat(&svg, "\"><title>device %d</title></polyline>",
                          device);
  }
  return svg + "</svg>";
}

// Steps of the golden angle keep any number of hues apart.
std::string DeviceColour(size_t device) {
  return absl::StrFormat("hsl(%d,70%%,42%%)", (210 + device * 137) % 360);
}

}  // namespace berth::cli
