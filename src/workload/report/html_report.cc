#include <algorithm>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cli/console.h"
#include "cli/figures.h"
#include "cli/output.h"

namespace berth::cli {
namespace {

constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>berth simulate</title>
<style>
body { font: 15px/1.45 sans-serif; color: #222; background: #fff;
       max-width: 1280px; margin: 24px auto; padding: 0 16px }
table { border-collapse: collapse }
th, td { padding: 4px 12px; text-align: left }
td { overflow-wrap: anywhere }
.figures th, .figures td { text-align: right; border-bottom: 1px solid #ddd }
.figures th:first-child { text-align: left }
.figures td { min-width: 84px }
.bar { height: 4px; background: #4878b0; margin-left: auto }
.key { display: inline-block; margin-right: 14px }
figure { display: inline-block; width: 620px; max-width: 100%; margin: 8px 8px 8px 0 }
figcaption { font-weight: bold }
svg { width: 100% }
</style>
</head>
<body>
<h1>berth simulate</h1>
)";

constexpr char kMeanings[] = R"(<p><b>1st refused</b>: requests for which the
first device asked had no room. <b>Waits</b> are those of the placed requests.
<b>Utilisation</b>: the time average of the share of all memory in use.
<b>Imbalance</b>: the time average of the fullest device's share less the
emptiest's. <b>Affinity hits</b>: of the requests whose key had been placed
before, those that went where it last did.</p>
)";

std::string Escape(absl::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"&", "&amp;"},
                                               {"<", "&lt;"},
                                               {">", "&gt;"},
                                               {"\"", "&quot;"},
                                               {"'", "&#39;"}});
}

double Magnitude(const Figure& figure) {
  return std::visit([](auto value) { return static_cast<double>(value); },
                    figure.value);
}

std::string ConditionTable(const SimulateReport& report) {
  std::string html = "<table>\n";
  for (const auto& [label, value] : Conditions(report)) {
    absl::StrAppend(&html, "<tr><th>", label, "</th><td>", Escape(value),
                    "</td></tr>\n");
  }
  return html + "</table>\n";
}

// The statistics table. Each value has a bar, scaled to its column's maximum.
std::string FigureTable(const SimulateReport& report) {
  const std::vector<Figure> columns = Figures({});
  std::vector<double> largest(columns.size());
  for (const SimulateReport::Run& run : report.runs) {
    const std::vector<Figure> figures = Figures(run.simulation);
    for (size_t i = 0; i < columns.size(); ++i) {
      largest[i] = std::max(largest[i], Magnitude(figures[i]));
    }
  }
  std::string html = "<table class=\"figures\">\n<tr><th>policy</th>";
  for (const Figure& column : columns) {
    if (column.heading) absl::StrAppend(&html, "<th>", column.heading, "</th>");
  }
  for (const auto& [policy, simulation] : report.runs) {
    absl::StrAppend(&html, "</tr>\n<tr><th>", Escape(policy), "</th>");
    const std::vector<Figure> figures = Figures(simulation);
    for (size_t i = 0; i < columns.size(); ++i) {
      if (!columns[i].heading) continue;
      absl::StrAppendFormat(
          &html, R"(<td>%s<div class="bar" style="width:%.0f%%"></div></td>)",
          figures[i].text,
          largest[i] > 0 ? 100 * Magnitude(figures[i]) / largest[i] : 0);
    }
  }
  return html + "</tr>\n</table>\n";
}

// The plot area, inside an SVG view box of 620 by 230.
constexpr double kPlotLeft = 44;
constexpr double kPlotTop = 10;
constexpr double kPlotWidth = 544;
constexpr double kPlotHeight = 194;
constexpr int kDivisions = 4;

// X and Y map a fraction of an axis, from 0 to 1, to an SVG coordinate.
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

// The colour of the device's line, in CSS syntax. Steps of the golden angle
// keep any number of hues apart.
std::string DeviceColour(size_t device) {
  return absl::StrFormat("hsl(%d,70%%,42%%)", (210 + device * 137) % 360);
}

// An SVG element with a line for each device. Its time axis runs to `span`,
// which is above zero.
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

std::string Charts(const SimulateReport& report) {
  // Above this many devices, colours look alike, so the legend is omitted.
  constexpr size_t kMostKeys = 16;
  const size_t devices = report.runs.front().simulation.buffers_on.size();
  std::string html =
      "<p>The share of each device's memory that is in use, sampled at even "
      "steps. The narrower the band, the better the balance.</p>\n<p>";
  for (size_t i = 0; i < devices && devices <= kMostKeys; ++i) {
    absl::StrAppendFormat(
        &html,
        R"(<span class="key"><span style="color:%s">&#9632;</span> device %d</span>)",
        DeviceColour(i), i);
  }
  html += "</p>\n";
  workload::Nanos span(1);
  for (const SimulateReport::Run& run : report.runs) {
    span = std::max(span, run.simulation.span);
  }
  for (const auto& [policy, simulation] : report.runs) {
    absl::StrAppend(&html, "<figure><figcaption>", Escape(policy),
                    "</figcaption>\n", LoadChart(simulation.timeline, span),
                    "</figure>\n");
  }
  return html;
}

}  // namespace

std::string ToHtml(const SimulateReport& report) {
  return absl::StrCat(
      kHead, ConditionTable(report), "<h2>The policies side by side</h2>\n",
      FigureTable(report), kMeanings, "<h2>Load per device over time</h2>\n",
      Charts(report), "</body>\n</html>\n");
}

}  // namespace berth::cli
