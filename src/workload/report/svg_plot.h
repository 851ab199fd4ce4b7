// Draws axes, lines and points as a self-contained SVG image.

#ifndef BERTH_WORKLOAD_REPORT_SVG_PLOT_H_
#define BERTH_WORKLOAD_REPORT_SVG_PLOT_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace berth::workload {

// Escapes a user's text for HTML or SVG.
std::string EscapeMarkup(absl::string_view text);

struct Axis {
  // An axis from 0 to at least `most`, with ticks at round numbers.
  static Axis UpTo(std::string title, double most);

  std::string title;
  // The values at the ends: left and right, or bottom and top.
  double start = 0;
  double end = 1;
  // Values, and their labels.
  std::vector<std::pair<double, std::string>> ticks = {};
};

// Takes values on the axes, and text that is not yet escaped.
class SvgPlot {
 public:
  struct Point {
    double x = 0;
    double y = 0;
  };

  // The plot area, in pixels. The legend is to its right.
  static constexpr double kLeft = 62;
  static constexpr double kTop = 30;
  static constexpr double kWidth = 390;
  static constexpr double kHeight = 256;

  SvgPlot(absl::string_view title, Axis x, Axis y);

  // Each series has a colour and a marker of its own, and a line in the legend.
  void AddLegend(size_t series, absl::string_view name);
  void AddMarker(size_t series, Point point);
  void AddLine(size_t series, const std::vector<Point>& points);
  void AddBand(size_t series, const std::vector<Point>& outline);
  // Adds SVG elements, in pixels.
  void AddElements(absl::string_view svg) { body_ += std::string{svg}; }

  std::string ToSvg() const;

 private:
  Point ToPixels(Point point) const;
  std::string PointList(const std::vector<Point>& points) const;

  std::string title_;
  Axis x_;
  Axis y_;
  std::string body_;
  size_t legend_lines_ = 0;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_SVG_PLOT_H_
