#include "workload/report/svg_plot.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

constexpr double kLegendLineHeight = 18;

// Okabe and Ito's colours, which colour-blind readers can tell apart, less
// their yellow. There are seven colours and five shapes, so 35 series differ.
constexpr const char* kSeriesColours[] = {"#0072b2", "#d55e00", "#009e73",
                                          "#cc79a7", "#e69f00", "#56b4e9",
                                          "#000000"};
// A circle, a square, two triangles and a diamond, as paths from their centres.
constexpr const char* kSeriesShapes[] = {
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z", "m-4-4h8v8h-8z", "m0-5l5 9h-10z",
    "m0 5l5-9h-10z", "m0-5l5 5l-5 5l-5-5z"};

const char* SeriesColour(size_t series) {
  return kSeriesColours[series % std::size(kSeriesColours)];
}

// Hollow, so that markers at one point all show.
std::string Marker(size_t series, SvgPlot::Point pixel) {
  return absl::StrFormat(
      "<path d='M%.1f %.1f%s' fill='none' stroke='%s' stroke-width='1.8'/>",
      pixel.x, pixel.y, kSeriesShapes[series % std::size(kSeriesShapes)],
      SeriesColour(series));
}

std::string Label(double x, double y, const char* anchor,
                  absl::string_view text) {
  return absl::StrFormat("<text x='%.1f' y='%.1f' text-anchor='%s'>%s</text>",
                         x, y, anchor, EscapeMarkup(text));
}

}  // namespace

std::string EscapeMarkup(absl::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"&", "&amp;"},
                                               {"<", "&lt;"},
                                               {">", "&gt;"},
                                               {"\"", "&quot;"},
                                               {"'", "&#39;"}});
}

Axis Axis::UpTo(std::string title, double most) {
  constexpr double kMostSteps = 6;
  if (most <= 0) most = 1;
  double step = std::pow(10, std::floor(std::log10(most / kMostSteps)));
  for (const double factor : {2.0, 2.5, 2.0}) {
    if (step * kMostSteps < most) step *= factor;
  }
  const int steps = static_cast<int>(std::ceil(most / step));
  Axis axis = {std::move(title), 0, steps * step};
  for (int i = 0; i <= steps; ++i)
    axis.ticks.emplace_back(i * step, absl::StrCat(i * step));
  return axis;
}

SvgPlot::SvgPlot(absl::string_view title, Axis x, Axis y)
    : title_(title), x_(std::move(x)), y_(std::move(y)) {
  for (const auto& [value, label] : x_.ticks) {
    const double at = ToPixels({value, 0}).x;
    absl::StrAppendFormat(&body_, "<path d='M%.1f %gv%g' stroke='#ddd'/>%s", at,
                          kTop, kHeight + 4,
                          Label(at, kTop + kHeight + 18, "middle", label));
  }
  for (const auto& [value, label] : y_.ticks) {
    const double at = ToPixels({0, value}).y;
    absl::StrAppendFormat(&body_, "<path d='M%g %.1fh%g' stroke='#ddd'/>%s",
                          kLeft - 4, at, kWidth + 4,
                          Label(kLeft - 7, at + 4, "end", label));
  }
}

void SvgPlot::AddLegend(size_t series, absl::string_view name) {
  const double y =
      kTop + 6 + kLegendLineHeight * static_cast<double>(legend_lines_++);
  absl::StrAppend(&body_, Marker(series, {kLeft + kWidth + 20, y}),
                  Label(kLeft + kWidth + 31, y + 4, "start", name));
}

void SvgPlot::AddMarker(size_t series, Point point) {
  body_ += Marker(series, ToPixels(point));
}

void SvgPlot::AddLine(size_t series, const std::vector<Point>& points) {
  absl::StrAppendFormat(
      &body_,
      "<polyline points='%s' fill='none' stroke='%s' stroke-width='1.4'/>",
      PointList(points), SeriesColour(series));
}

void SvgPlot::AddBand(size_t series, const std::vector<Point>& outline) {
  absl::StrAppendFormat(&body_, "<polygon points='%s' fill='%s' opacity='.2'/>",
                        PointList(outline), SeriesColour(series));
}

std::string SvgPlot::ToSvg() const {
  const double height =
      kTop + std::max(kHeight + 44,
                      kLegendLineHeight * static_cast<double>(legend_lines_));
  return absl::StrCat(
      absl::StrFormat("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 "
                      "620 %g' role='img' font-family='sans-serif' "
                      "font-size='12' fill='#222'><title>%s</title>",
                      height, EscapeMarkup(title_)),
      "<g font-weight='bold' font-size='14'>",
      Label(kLeft, 18, "start", title_), "</g>", body_,
      Label(kLeft + kWidth / 2, kTop + kHeight + 37, "middle", x_.title),
      "<g transform='rotate(-90)'>",
      Label(-kTop - kHeight / 2, 14, "middle", y_.title), "</g></svg>");
}

SvgPlot::Point SvgPlot::ToPixels(Point point) const {
  return {kLeft + kWidth * (point.x - x_.start) / (x_.end - x_.start),
          kTop + kHeight * (y_.end - point.y) / (y_.end - y_.start)};
}

std::string SvgPlot::PointList(const std::vector<Point>& points) const {
  std::string list;
  for (const Point point : points) {
    const auto [x, y] = ToPixels(point);
    absl::StrAppendFormat(&list, "%.1f,%.1f ", x, y);
  }
  return list;
}

}  // namespace berth::workload
