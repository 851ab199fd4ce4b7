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

template <typename Parser>
auto TableRow::Number(absl::string_view column, bool prefer_point,
                      Parser parse) const -> decltype(parse(column, column)) {
  const absl::string_view text = Text(column);
  if (notation_ == nullptr) return parse(column, text);
  const absl::StatusOr<std::string> plain =
      notation_->PlainNumber(column, text, prefer_point);
  auto number = plain.ok() ? parse(column, *plain) : plain.status();
  if (number.ok()) return number;
  notation_->RuleOut();
  return absl::InvalidArgumentError(absl::StrReplaceAll(
      number.status().message(),
      {{Quote(plain.value_or(std::string{text})), Quote(text)}}));
}

absl::StatusOr<uint64_t> TableRow::Count(absl::string_view column) const {
  return Number(column, /*prefer_point=*/false, ParseCount);
}

absl::StatusOr<int32_t> TableRow::Integer(absl::string_view column) const {
  return Number(column, /*prefer_point=*/false, ParseInteger);
}

absl::StatusOr<uint64_t> TableRow::Billionths(absl::string_view column) const {
  BERTH_ASSIGN_OR_RETURN(
      const Nanos number,
      Number(column, /*prefer_point=*/layout_->separator == ',',
             [](absl::string_view name, absl::string_view text) {
               return ParseTime(name, text, std::chrono::seconds(1));
             }));
  return number.count();
}

absl::StatusOr<Nanos> TableRow::Microseconds(absl::string_view column) const {
  return Time(column, std::chrono::microseconds(1));
}

absl::StatusOr<Nanos> TableRow::Seconds(absl::string_view column) const {
  return Time(column, std::chrono::seconds(1));
}

absl::StatusOr<Nanos> TableRow::Time(absl::string_view column,
                                     Nanos unit) const {
  // Spreadsheets write semicolons where the decimal mark is a comma.
  return Number(column, /*prefer_point=*/layout_->separator != ';',
                [unit](absl::string_view name, absl::string_view text) {
                  return ParseTime(name, text, unit);
                });
}

absl::StatusOr<Nanos> TableRow::Timestamp(absl::string_view column) const {
  absl::StatusOr<Nanos> time = notation_->Timestamp(column, Text(column));
  if (!time.ok()) notation_->RuleOut();
  return time;
}

size_t UsedWidth(const std::vector<std::string>& fields) {
  size_t width = fields.size();
  while (width > 0 && fields[width - 1].empty()) --width;
  return width;
}

}  // namespace berth::workload
