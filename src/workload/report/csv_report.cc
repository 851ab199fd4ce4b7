#include "workload/report/csv_report.h"

#include <array>
#include <charconv>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "workload/report/figures.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

// Quotes `text`. A spreadsheet runs a formula even within quotes, so text that
// starts like a formula also gets a leading apostrophe.
std::string TextCell(absl::string_view text) {
  const std::string printable = Printable(text);
  const bool is_formula =
      absl::StripLeadingAsciiWhitespace(printable).find_first_of("=+-@") == 0;
  return absl::StrCat(is_formula ? "\"'" : "\"",
                      absl::StrReplaceAll(printable, {{"\"", "\"\""}}), "\"");
}

// The shortest text that reads back as the same number.
template <typename Number>
std::string NumberCell(Number value) {
  std::array<char, 32> text = {};
  return {text.data(),
          std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

// Each function gives its cells with a comma before each.
std::string Keys(const std::vector<Figure>& figures) {
  std::string cells;
  for (const Figure& figure : figures) absl::StrAppend(&cells, ",", figure.key);
  return cells;
}

std::string Values(const std::vector<Figure>& figures) {
  std::string cells;
  for (const Figure& figure : figures) {
    std::visit(
        [&cells](auto value) {
          absl::StrAppend(&cells, ",", NumberCell(value));
        },
        figure.value);
  }
  return cells;
}

std::string SettingKeys() { return ",devices" + Keys(SettingFigures({}, {})); }

std::string SettingValues(const RunSettings& settings) {
  return absl::StrCat(",", TextCell(settings.options.devices),
                      Values(SettingFigures(settings, {})));
}

constexpr char kReadingKeys[] = ",format,time_unit,trace_span_seconds";

std::string ReadingValues(const Trace& trace) {
  return absl::StrCat(",", TextCell(trace.format), ",",
                      TextCell(trace.time_unit), ",",
                      NumberCell(Seconds(trace.span())));
}

}  // namespace

std::string ToCsv(const SimulateReport& report) {
  std::string csv = absl::StrCat("trace,policy", Keys(Figures({})),
                                 SettingKeys(), kReadingKeys, "\n");
  for (const auto& [policy, settings, simulation] : report.runs) {
    absl::StrAppend(&csv, TextCell(report.name), ",", TextCell(policy),
                    Values(Figures(simulation)), SettingValues(settings),
                    ReadingValues(report.trace), "\n");
  }
  return csv;
}

std::string ToCsv(const ClusterReport& report) {
  std::string csv =
      absl::StrCat("trace,policy", Keys(ClusterFigures(report.runs.front())),
                   SettingKeys(), kReadingKeys, ",nodes,latency_seconds\n");
  for (const ClusterReport::Run& run : report.runs) {
    const ClusterScenario& scenario = run.scenario;
    absl::StrAppend(&csv, TextCell(report.name), ",", TextCell(scenario.policy),
                    Values(ClusterFigures(run)), SettingValues(run.settings()),
                    ReadingValues(report.trace), ",", scenario.nodes, ",",
                    NumberCell(absl::ToDoubleSeconds(scenario.latency)), "\n");
  }
  return csv;
}

std::string TimelineHeader() {
  return absl::StrCat("policy", SettingKeys(),
                      ",time_seconds,device,utilisation\n");
}

void AppendTimeline(const SimulateReport::Run& run, std::string& csv) {
  const std::string start = TextCell(run.policy) + SettingValues(run.settings);
  const auto& [step, samples] = run.simulation.timeline;
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    for (size_t device = 0; device < samples[i].size(); ++device) {
      absl::StrAppend(&csv, start, ",", NumberCell(Seconds(i * step)), ",",
                      device, ",", NumberCell(samples[i][device]), "\n");
    }
  }
}

std::string DecisionsHeader() {
  return absl::StrCat(
      "policy", SettingKeys(),
      ",request,line,arrival_seconds,bytes,device,waited_seconds\n");
}

void AppendDecisions(const Trace& trace, const SimulateReport::Run& run,
                     std::string& csv) {
  const std::string start = TextCell(run.policy) + SettingValues(run.settings);
  for (size_t i = 0; i < trace.requests.size(); ++i) {
    const TraceRequest& request = trace.requests[i];
    const auto& [devices, wait] = run.simulation.decisions[i];
    const Nanos arrival =
        Scaled(request.arrival, 1 / run.settings.options.load_factor);
    absl::StrAppend(&csv, start, ",", i, ",", request.line, ",",
                    NumberCell(Seconds(arrival)), ",", request.bytes, ",",
                    absl::StrJoin(devices, " "), ",",
                    devices.empty() ? "" : NumberCell(Seconds(wait)), "\n");
  }
}

}  // namespace berth::workload
