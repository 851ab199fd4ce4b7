#include "cli/csv_output.h"

#include <array>
#include <charconv>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/console.h"
#include "cli/figures.h"

namespace berth::cli {
namespace {

// A spreadsheet would run a formula even from within quotes. An apostrophe
// keeps it text.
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

}  // namespace

std::string ToCsv(const SimulateReport& report) {
  std::string csv = "trace,policy";
  for (const Figure& figure : Figures({})) {
    absl::StrAppend(&csv, ",", figure.key);
  }
  for (const auto& [policy, simulation] : report.runs) {
    absl::StrAppend(&csv, "\n", TextCell(report.name), ",", TextCell(policy));
    for (const Figure& figure : Figures(simulation)) {
      std::visit(
          [&csv](auto value) { absl::StrAppend(&csv, ",", NumberCell(value)); },
          figure.value);
    }
  }
  return csv + "\n";
}

}  // namespace berth::cli
