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
std::optional<HeaderMatch> ClosestHeader(absl::string_view line) {
  std::optional<HeaderMatch> best;
  for (const char separator : {',', ';', '\t'}) {
    absl::StatusOr<std::vector<std::string>> names =
        SplitFields(line, separator);
    if (!names.ok()) continue;
    names->resize(UsedWidth(*names));
    for (std::string& name : *names) name = CanonicalName(name);

    for (const TableFormat& format : TableFormats()) {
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
                        std::span<const absl::string_view> wanted,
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
    absl::string_view line, const TokenModel& tokens) {
  const std::optional<HeaderMatch> header = ClosestHeader(line);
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
  const absl::StatusOr<TableRow> row = TableRow::Parse(layout_, line);
  return row.ok() && !row->blank() && format_->read(*row, tokens_).ok();
}

absl::StatusOr<Trace> TableReader::ReadRows(LineReader& lines) const {
  TraceBuilder builder(format_->name);
  bool incomplete = std::ranges::count(layout_.columns, kCompleteColumn,
                                       &TableLayout::Column::name) > 0;
  while (lines.Next()) {
    const absl::StatusOr<TableRow> parsed =
        TableRow::Parse(layout_, lines.line());
    if (!parsed.ok() && incomplete && lines.at_end()) {
      return absl::InvalidArgumentError(
          "the recording is incomplete, and ends within this row: remove it to "
          "read the others");
    }
    BERTH_RETURN_IF_ERROR(parsed.status());
    const TableRow& row = *parsed;
    if (row.blank()) continue;
    // Any row may have the completion mark, as the user may have sorted them.
    if (incomplete) incomplete = row.Text(kCompleteColumn).empty();
    BERTH_ASSIGN_OR_RETURN(TraceRequest request, format_->read(row, tokens_));
    request.line = lines.number();
    BERTH_RETURN_IF_ERROR(
        builder.Add(request, row.Text(format_->tenant_column)));
  }
  BERTH_RETURN_IF_ERROR(lines.status());
  Trace trace = std::move(builder).Finish();
  trace.incomplete = incomplete;
  return trace;
}

}  // namespace berth::workload
