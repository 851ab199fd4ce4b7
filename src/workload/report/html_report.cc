#include "workload/report/html_report.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "workload/report/charts.h"
#include "workload/report/figures.h"
#include "workload/report/svg_plot.h"

namespace berth::workload {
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
.figures th:first-child { text-align: left; white-space: nowrap }
.figures td { min-width: 84px }
.bar { height: 4px; background: #4878b0; margin-left: auto }
figure { display: inline-block; width: 620px; max-width: 100%; margin: 8px 8px 8px 0 }
figcaption { font-size: 13px; padding-left: 10% }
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

std::string ConditionTable(const SimulateReport& report) {
  std::string html = "<table>\n";
  for (const auto& [label, value] : Conditions(report)) {
    absl::StrAppend(&html, "<tr><th>", label, "</th><td>", EscapeMarkup(value),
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
  for (const Figure& setting : SettingFigures({}, report.sweep)) {
    if (setting.heading)
      absl::StrAppend(&html, "<th>", setting.heading, "</th>");
  }
  for (const Figure& column : columns) {
    if (column.heading) absl::StrAppend(&html, "<th>", column.heading, "</th>");
  }
  for (const auto& [policy, settings, simulation] : report.runs) {
    absl::StrAppend(&html, "</tr>\n<tr><th>", EscapeMarkup(policy), "</th>");
    for (const Figure& setting : SettingFigures(settings, report.sweep)) {
      if (setting.heading)
        absl::StrAppend(&html, "<td>", setting.text, "</td>");
    }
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

std::string ChartSection(absl::string_view heading, absl::string_view text,
                         const std::vector<Chart>& charts) {
  if (charts.empty()) return "";
  std::string html =
      absl::StrCat("<h2>", heading, "</h2>\n<p>", text, "</p>\n");
  for (const auto& [name, svg] : charts) {
    const std::string url = absl::StrReplaceAll(svg, {{"%", "%25"},
                                                      {"#", "%23"},
                                                      {"&", "%26"},
                                                      {"<", "%3C"},
                                                      {">", "%3E"},
                                                      {"\"", "%22"}});
    absl::StrAppend(&html, "<figure>", svg, "<figcaption><a download=\"",
                    EscapeMarkup(name), ".svg\" href=\"data:image/svg+xml,",
                    url, "\">Save as SVG</a></figcaption></figure>\n");
  }
  return html;
}

}  // namespace

std::string ToHtml(const SimulateReport& report) {
  const bool is_sweep =
      std::ranges::any_of(SettingFigures({}, report.sweep), &Figure::heading);
  const char* const first =
      is_sweep ? " Any setting that is not shown has its first value." : "";
  const char* const spread = report.sweep.seeds.size() > 1
                                 ? " Points are means over the seeds, and bars "
                                   "and bands run from the least to the most."
                                 : "";
  return absl::StrCat(
      kHead, ConditionTable(report),
      ChartSection("The policies side by side",
                   absl::StrCat("Nearer the origin is better.", spread, first),
                   {TradeOffChart(report)}),
      ChartSection("The sweep", absl::StrCat("Lower is better.", spread, first),
                   SweepCharts(report)),
      ChartSection("Memory of each device over time",
                   absl::StrCat("Each row is a device. The more alike the "
                                "rows, the better the balance.",
                                first),
                   HeatMaps(report)),
      "<h2>Every run</h2>\n", FigureTable(report), kMeanings,
      "</body>\n</html>\n");
}

}  // namespace berth::workload
