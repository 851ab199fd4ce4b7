#include "workload/traces/table_reader.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/status_macros.h"
#include "workload/traces/csv.h"
#include "workload/traces/rmm_log.h"
#include "workload/traces/text.h"
#include "workload/traces/trace_builder.h"

namespace berth::workload {
namespace {

// How well a line matches one format's header, with one separator.
struct HeaderMatch {
  const TableFormat* format = nullptr;
  char separator = ',';
  // The line's column names, after CanonicalName.
  std::vector<std::string> names = {};
  std::vector<absl::string_view> missing = {};
};

// Finds the format whose required columns `line` lacks fewest of. At least half
// must be present, because a title line could match one column by chance.
std::optional<HeaderMatch> ClosestHeader(absl::string_view line,
                                         std::span<const TableFormat> formats) {
  std::optional<HeaderMatch> best;
  for (const char separator : {',', ';', '\t'}) {
    absl::StatusOr<std::vector<std::string>> names =
        SplitFields(line, separator);
    if (!names.ok()) continue;
    names->resize(UsedWidth(*names));
    for (std::string& name : *names) name = CanonicalName(name);

    for (const TableFormat& format : formats) {
      std::vector<absl::string_view> missing;
      for (const absl::string_view name : format.required) {
        if (std::count(names->begin(), names->end(), CanonicalName(name)) ==
            0) {
          missing.push_back(name);
        }
      }
      if (2 * missing.size() > format.required.size()) continue;
      if (best && best->missing.size() <= missing.size()) continue;
      best = HeaderMatch{&format, separator, *names, std::move(missing)};
    }
  }
  return best;
}

// Adds to `layout` each column of `wanted` that the header has.
absl::Status AddColumns(const HeaderMatch& header,
                        std::span<const std::string> wanted,
                        TableLayout& layout) {
  const std::vector<std::string>& names = header.names;
  for (const absl::string_view name : wanted) {
    const auto found =
        std::find(names.begin(), names.end(), CanonicalName(name));
    if (found == names.end()) continue;
    if (std::count(found, names.end(), *found) > 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("the header has more than one column ", name));
    }
    layout.columns.push_back(
        {name, static_cast<size_t>(found - names.begin())});
  }
  return absl::OkStatus();
}

}  // namespace

TableReader::TableReader(const TableFormat& format, TableLayout layout,
                         const TokenModel& tokens)
    : format_(&format), layout_(std::move(layout)), tokens_(tokens) {}

absl::StatusOr<std::optional<TableReader>> TableReader::ForHeader(
    absl::string_view line, std::span<const TableFormat> formats,
    const TokenModel& tokens) {
  const std::optional<HeaderMatch> header = ClosestHeader(line, formats);
  if (!header) return std::nullopt;
  const TableFormat& format = *header->format;
  if (!header->missing.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the header has no column %s, which the %s format needs",
        header->missing.front(), format.name));
  }
  TableLayout layout = {.separator = header->separator,
                        .width = header->names.size()};
  BERTH_RETURN_IF_ERROR(AddColumns(*header, format.required, layout));
  BERTH_RETURN_IF_ERROR(AddColumns(*header, format.optional, layout));
  return TableReader(format, std::move(layout), tokens);
}

bool TableReader::Accepts(absl::string_view line) const {
  absl::StatusOr<TableRow> row = TableRow::Parse(layout_, line);
  if (!row.ok() || row->blank()) return false;
  if (format_->read == nullptr) return row->Count("Size").ok();
  std::vector<Reading> readings = {{{}, {"", ""}}};
  return AddRow(*row, 0, readings).ok();
}

absl::Status TableReader::AddRow(TableRow& row, uint64_t line,
                                 std::vector<Reading>& readings) const {
  absl::Status first_error;
  for (size_t i = 0; i < readings.size();) {
    readings[i].notation.set_line(line);
    row.set_notation(readings[i].notation);
    absl::StatusOr<TraceRequest> request = format_->read(row, tokens_);
    for (Notation& other : readings[i].notation.TakeAlternatives())
      readings.push_back(
          {std::move(other), readings[i].builder, readings[i].wrong_row});

    absl::Status status = request.status();
    if (status.ok()) {
      request->line = line;
      status =
          readings[i].builder.Add(*request, row.Text(format_->tenant_column));
    }
    first_error.Update(status);
    if (readings[i].notation.is_ruled_out()) {
      readings.erase(readings.begin() + static_cast<ptrdiff_t>(i));
      continue;
    }
    if (!status.ok() && !readings[i].wrong_row)
      readings[i].wrong_row = {line, status};
    ++i;
  }
  const bool is_hopeless = std::ranges::all_of(
      readings, [](const Reading& one) { return one.wrong_row.has_value(); });
  return is_hopeless ? first_error : absl::OkStatus();
}

absl::StatusOr<Trace> TableReader::ReadRows(LineReader& lines) const {
  if (format_->read == nullptr) return ReadRmmLog(*format_, layout_, lines);
  std::vector<Reading> readings = {{{}, {format_->name, format_->time_unit}}};
  bool incomplete = std::ranges::count(layout_.columns, kCompleteColumn,
                                       &TableLayout::Column::name) > 0;
  while (lines.Next()) {
    absl::StatusOr<TableRow> parsed = TableRow::Parse(layout_, lines.line());
    if (!parsed.ok() && incomplete && lines.at_end()) {
      return absl::InvalidArgumentError(
          "the recording is incomplete, and ends within this row: remove it to "
          "read the others");
    }
    BERTH_RETURN_IF_ERROR(parsed.status());
    TableRow& row = *parsed;
    if (row.blank()) continue;
    // Any row may have the completion mark, as the user may have sorted them.
    if (incomplete) incomplete = row.Text(kCompleteColumn).empty();
    BERTH_RETURN_IF_ERROR(AddRow(row, lines.number(), readings));
  }
  BERTH_RETURN_IF_ERROR(lines.status());
  const auto fail = [&lines](const Notation::Doubt& doubt) {
    lines.set_number(doubt.line);
    return doubt.error;
  };
  for (const Reading& reading : readings) {
    if (reading.wrong_row) return fail(*reading.wrong_row);
  }
  Trace trace = std::move(readings.front().builder).Finish();
  // Times count from the first request, so two readings can well be the same.
  for (Reading& other : std::span(readings).subspan(1)) {
    if (std::move(other.builder).Finish().requests != trace.requests)
      return fail(readings.front().notation.DoubtBetween(other.notation));
  }
  trace.incomplete = incomplete;
  return trace;
}

}  // namespace berth::workload
