#include "workload/traces/table.h"

#include <chrono>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/status_macros.h"
#include "workload/traces/csv.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

// Detects a spreadsheet's "Total" row, which would otherwise parse as a request
// if its label is in an ignored column.
bool IsTotalsRow(const TableLayout& layout,
                 const std::vector<std::string>& fields) {
  for (const TableLayout::Column& column : layout.columns) {
    if (column.index == 0) return false;
  }
  const std::string label = CanonicalName(fields.front());
  return label == "total" || label == "totals" || label == "grandtotal";
}

}  // namespace

absl::StatusOr<TableRow> TableRow::Parse(const TableLayout& layout,
                                         absl::string_view line) {
  BERTH_ASSIGN_OR_RETURN(std::vector<std::string> fields,
                         SplitFields(line, layout.separator));
  const size_t used = UsedWidth(fields);
  if (used > 0 && (fields.size() < layout.width || used > layout.width)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the header has %d fields, but %s has %d", layout.width,
                        Quote(line), fields.size()));
  }
  if (IsTotalsRow(layout, fields)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s looks like a row of sums: remove it, or rename it "
                        "if it is a request",
                        Quote(fields.front())));
  }
  return TableRow(layout, std::move(fields), /*blank=*/used == 0);
}

absl::string_view TableRow::Text(absl::string_view column) const {
  for (const auto& [name, index] : layout_->columns) {
    if (name == column) return fields_[index];
  }
  return "";
}

absl::StatusOr<uint64_t> TableRow::Count(absl::string_view column) const {
  return ParseCount(column, Text(column));
}

absl::StatusOr<Nanos> TableRow::Microseconds(absl::string_view column) const {
  return Time(column, std::chrono::microseconds(1));
}

absl::StatusOr<Nanos> TableRow::Seconds(absl::string_view column) const {
  return Time(column, std::chrono::seconds(1));
}

absl::StatusOr<Nanos> TableRow::Time(absl::string_view column,
                                     Nanos unit) const {
  const absl::string_view text = Text(column);
  // Spreadsheets write semicolons where the decimal mark is a comma.
  if (layout_->separator == ';') {
    BERTH_RETURN_IF_ERROR(CheckMarkIsDecimal(column, text));
    absl::StatusOr<Nanos> time =
        ParseTime(column, absl::StrReplaceAll(text, {{",", "."}}), unit);
    if (time.ok()) return time;
  }
  return ParseTime(column, text, unit);
}

absl::StatusOr<Nanos> TableRow::Timestamp(absl::string_view column) const {
  return ParseTimestamp(column, Text(column));
}

size_t UsedWidth(const std::vector<std::string>& fields) {
  size_t width = fields.size();
  while (width > 0 && fields[width - 1].empty()) --width;
  return width;
}

}  // namespace berth::workload
