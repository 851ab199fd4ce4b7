#include "workload/traces/column_map.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/errors.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

using std::chrono::seconds;

struct TimeUnit {
  absl::string_view symbol;
  absl::string_view name;
  // Zero for dates.
  Nanos size;
};

constexpr TimeUnit kTimeUnits[] = {
    {"ns", "nanoseconds", Nanos(1)},
    {"us", "microseconds", std::chrono::microseconds(1)},
    {"ms", "milliseconds", std::chrono::milliseconds(1)},
    {"s", "seconds", seconds(1)},
    {"min", "minutes", std::chrono::minutes(1)},
    {"h", "hours", std::chrono::hours(1)},
    {"date", "dates", Nanos()},
};

struct MappedColumn {
  // Empty if the field has no column.
  std::string name;
  TimeUnit time_unit = {};
  uint64_t size_unit = 1;

  bool given() const { return !name.empty(); }
};

struct ColumnMap {
  MappedColumn arrival, duration, end, size, input_tokens, output_tokens,
      affinity_key, tenant, priority;
};

enum class Quantity : uint8_t { kTime, kSize, kOther };

struct MappedField {
  absl::string_view name;
  MappedColumn ColumnMap::*column;
  Quantity quantity = Quantity::kOther;
};

constexpr MappedField kMappedFields[] = {
    {"arrival", &ColumnMap::arrival, Quantity::kTime},
    {"duration", &ColumnMap::duration, Quantity::kTime},
    {"end", &ColumnMap::end, Quantity::kTime},
    {"size", &ColumnMap::size, Quantity::kSize},
    {"input_tokens", &ColumnMap::input_tokens},
    {"output_tokens", &ColumnMap::output_tokens},
    {"affinity_key", &ColumnMap::affinity_key},
    {"tenant", &ColumnMap::tenant},
    {"priority", &ColumnMap::priority},
};

absl::StatusOr<MappedColumn> ParseColumn(const MappedField& field,
                                         absl::string_view text) {
  const size_t colon =
      field.quantity == Quantity::kOther ? text.npos : text.rfind(':');
  const absl::string_view unit =
      colon == text.npos ? ""
                         : absl::StripAsciiWhitespace(text.substr(colon + 1));
  MappedColumn column = {
      std::string{absl::StripAsciiWhitespace(text.substr(0, colon))}};
  if (CanonicalName(column.name).empty())
    return absl::InvalidArgumentError(
        absl::StrCat(field.name, " names no column"));
  if (field.quantity == Quantity::kTime) {
    const auto* const found =
        std::ranges::find(kTimeUnits, unit, &TimeUnit::symbol);
    if (found == std::end(kTimeUnits))
      return InvalidValue(field.name, text,
                          "must end in :ns, :us, :ms, :s, :min, :h or :date");
    column.time_unit = *found;
  } else if (field.quantity == Quantity::kSize) {
    const absl::StatusOr<uint64_t> bytes =
        internal::ParseSize(absl::StrCat("1", unit));
    if (unit.empty() || !absl::ascii_isalpha(unit.front()) || !bytes.ok())
      return InvalidValue(field.name, text,
                          "must end in a unit, such as :B, :MB or :MiB");
    column.size_unit = *bytes;
  }
  return column;
}

absl::Status AddField(absl::string_view item, ColumnMap& map) {
  const std::pair<absl::string_view, absl::string_view> sides =
      absl::StrSplit(item, absl::MaxSplits('=', 1));
  const auto* const field =
      std::ranges::find(kMappedFields, absl::StripAsciiWhitespace(sides.first),
                        &MappedField::name);
  if (field == std::end(kMappedFields)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no field ", Quote(sides.first), "; the fields are ",
        absl::StrJoin(kMappedFields, ", ",
                      [](std::string* out, const MappedField& one) {
                        absl::StrAppend(out, one.name);
                      })));
  }
  MappedColumn& column = map.*field->column;
  if (column.given())
    return absl::InvalidArgumentError(
        absl::StrCat(field->name, " is given twice"));
  BERTH_ASSIGN_OR_RETURN(column, ParseColumn(*field, sides.second));
  return absl::OkStatus();
}

absl::Status CheckComplete(const ColumnMap& map) {
  const bool has_tokens = map.input_tokens.given();
  const int lifetimes = map.duration.given() + map.end.given();
  if (!map.arrival.given() || has_tokens != map.output_tokens.given() ||
      has_tokens == map.size.given() || lifetimes > 1 ||
      (lifetimes == 0 && !has_tokens)) {
    return absl::InvalidArgumentError(
        "give arrival, and either size with one of duration and end, or "
        "input_tokens and output_tokens");
  }
  if (map.duration.time_unit.symbol == "date")
    return absl::InvalidArgumentError("a duration cannot be a date; use end");
  if (map.end.given() && (map.end.time_unit.symbol == "date") !=
                             (map.arrival.time_unit.symbol == "date")) {
    return absl::InvalidArgumentError(
        "arrival and end must both be dates, or neither");
  }
  return absl::OkStatus();
}

absl::StatusOr<Nanos> ReadTime(const TableRow& row,
                               const MappedColumn& column) {
  const Nanos unit = column.time_unit.size;
  if (unit == Nanos()) return row.Timestamp(column.name);
  if (unit <= seconds(1)) return row.Time(column.name, unit);
  BERTH_ASSIGN_OR_RETURN(const Nanos time, row.Seconds(column.name));
  if (time <= kEndOfTime / (unit / seconds(1)))
    return time * (unit / seconds(1));
  return InvalidValue(column.name, row.Text(column.name), "is too large");
}

absl::StatusOr<uint64_t> ReadSize(const TableRow& row,
                                  const MappedColumn& column) {
  if (column.size_unit == 1) return row.Count(column.name);
  constexpr uint64_t kBillion = 1'000'000'000;
  BERTH_ASSIGN_OR_RETURN(const uint64_t billionths,
                         row.Billionths(column.name));
  const absl::uint128 bytes =
      (absl::uint128(billionths) * column.size_unit + kBillion / 2) / kBillion;
  if (bytes <= UINT64_MAX) return absl::Uint128Low64(bytes);
  return InvalidValue(column.name, row.Text(column.name), "is too large");
}

absl::StatusOr<TraceRequest> ReadMapped(const ColumnMap& map,
                                        const TableRow& row,
                                        const TokenModel& tokens) {
  BERTH_ASSIGN_OR_RETURN(const Nanos arrival, ReadTime(row, map.arrival));
  TraceRequest request = {.arrival = arrival};
  if (map.size.given()) {
    BERTH_ASSIGN_OR_RETURN(request.bytes, ReadSize(row, map.size));
  } else {
    BERTH_ASSIGN_OR_RETURN(const uint64_t input,
                           row.Count(map.input_tokens.name));
    BERTH_ASSIGN_OR_RETURN(const uint64_t output,
                           row.Count(map.output_tokens.name));
    BERTH_ASSIGN_OR_RETURN(request,
                           RequestForTokens(tokens, arrival, input, output));
  }
  if (map.duration.given()) {
    BERTH_ASSIGN_OR_RETURN(request.duration, ReadTime(row, map.duration));
  } else if (map.end.given()) {
    BERTH_ASSIGN_OR_RETURN(const Nanos end, ReadTime(row, map.end));
    if (end < arrival) {
      return InvalidValue(map.end.name, row.Text(map.end.name),
                          absl::StrCat("is before ", map.arrival.name, " ",
                                       Quote(row.Text(map.arrival.name))));
    }
    request.duration = end - arrival;
  }
  BERTH_RETURN_IF_ERROR(
      ReadHints(row, map.affinity_key.name, map.priority.name, request));
  return request;
}

}  // namespace

absl::StatusOr<TableFormat> ParseColumnMap(absl::string_view columns) {
  ColumnMap map;
  for (const absl::string_view item : absl::StrSplit(columns, ','))
    BERTH_RETURN_IF_ERROR(internal::Annotate(AddField(item, map), "columns"));
  BERTH_RETURN_IF_ERROR(internal::Annotate(CheckComplete(map), "columns"));

  TableFormat format = {
      .name = "custom",
      .time_unit = std::string{map.arrival.time_unit.name},
      .required = {},
      .read =
          [map](const TableRow& row, const TokenModel& tokens) {
            return ReadMapped(map, row, tokens);
          },
      .tenant_column = map.tenant.name};
  for (const MappedField& field : kMappedFields) {
    if (const MappedColumn& column = map.*field.column; column.given())
      format.required.push_back(column.name);
  }
  return format;
}

}  // namespace berth::workload
