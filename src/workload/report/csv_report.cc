#include <array>
#include <charconv>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/console.h"
#include "cli/figures.h"
#include "cli/output.h"

namespace berth::cli {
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

std::string CsvHeader(const std::vector<Figure>& figures) {
  std::string line = "trace,policy";
  for (const Figure& figure : figures) absl::StrAppend(&line, ",", figure.key);
  return line + "\n";
}

std::string CsvRow(absl::string_view trace, absl::string_view policy,
                   const std::vector<Figure>& figures) {
  std::string line = absl::StrCat(TextCell(trace), ",", TextCell(policy));
  for (const Figure& figure : figures) {
    std::visit(
        [&line](auto value) { absl::StrAppend(&line, ",", NumberCell(value)); },
        figure.value);
  }
  return line + "\n";
}

}  // namespace

std::string ToCsv(const SimulateReport& report) {
  std::string csv = CsvHeader(Figures({}));
  for (const auto& [policy, simulation] : report.runs) {
    csv += CsvRow(report.name, policy, Figures(simulation));
  }
  return csv;
}

std::string ToCsv(const ClusterReport& report) {
  std::string csv = CsvHeader(ClusterFigures(report.runs.front()));
  for (const ClusterReport::Run& run : report.runs) {
    csv += CsvRow(report.name, run.scenario.policy, ClusterFigures(run));
  }
  return csv;
}

}  // namespace berth::cli
