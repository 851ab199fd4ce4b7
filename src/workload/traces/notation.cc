#include "workload/traces/notation.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "workload/traces/number.h"

namespace berth::workload {
namespace {

bool IsDigits(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// Nullopt unless `separator` divides `whole` into thousands.
std::optional<std::string> JoinThousands(absl::string_view whole,
                                         absl::string_view separator) {
  const std::vector<absl::string_view> groups =
      absl::StrSplit(whole, separator);
  const absl::string_view first =
      absl::StripPrefix(absl::StripPrefix(groups.front(), "+"), "-");
  const bool is_grouped =
      IsDigits(first) && first.size() <= 3 && first.front() != '0' &&
      std::all_of(groups.begin() + 1, groups.end(),
                  [](absl::string_view group) {
                    return group.size() == 3 && IsDigits(group);
                  });
  if (!is_grouped) return std::nullopt;
  return absl::StrJoin(groups, "");
}

// Nullopt if `text` cannot have `mark` as its decimal mark.
std::optional<std::string> WithDecimalMark(absl::string_view text, char mark) {
  const size_t at = std::min(text.find(mark), text.size());
  const absl::string_view whole = text.substr(0, at);
  std::string fraction{text.substr(at)};
  if (fraction.find_first_of(".,", 1) != std::string::npos) return std::nullopt;
  if (!fraction.empty()) fraction.front() = '.';
  // ParseCount would refuse exactly three decimals as ambiguous.
  if (fraction.size() == 4 && IsDigits(fraction.substr(1))) fraction += '0';
  if (IsDigits(whole)) return absl::StrCat(whole, fraction);
  for (const absl::string_view separator :
       {",", ".", " ", "\u00A0", "\u202F", "'", "\u2019"}) {
    if (!absl::StrContains(whole, separator)) continue;
    const std::optional<std::string> joined = JoinThousands(whole, separator);
    if (!joined) return std::nullopt;
    return *joined + fraction;
  }
  return absl::StrCat(whole, fraction);
}

}  // namespace

absl::StatusOr<std::string> Notation::PlainNumber(absl::string_view name,
                                                  absl::string_view text,
                                                  bool prefer_point) {
  if (IsDigits(text)) return std::string{text};
  const std::optional<std::string> point = WithDecimalMark(text, '.');
  const std::optional<std::string> comma = WithDecimalMark(text, ',');
  // If it is no number in either way, the caller's parser says so.
  if (point == comma) return point.value_or(std::string{text});

  if (!point || !comma) {
    if (decimal_mark_ == (point ? ',' : '.')) {
      return InvalidValue(name, text,
                          "has another decimal mark than the numbers above it");
    }
    (point ? saw_point_ : saw_comma_) = true;
    return point ? *point : comma.value_or("");
  }

  if (!decimal_mark_) {
    const bool is_fraction =
        prefer_point && absl::StrContains(text, '.') && !saw_comma_;
    if (saw_point_ == saw_comma_ && !is_fraction) {
      number_doubt_ = {
          line_, InvalidValue(
                     name, text,
                     "is ambiguous: remove the mark if it separates thousands, "
                     "or add a trailing zero if it is a decimal mark")};
      AddAlternative().decimal_mark_ = ',';
    }
    decimal_mark_ = saw_comma_ && !saw_point_ ? ',' : '.';
  }
  return decimal_mark_ == '.' ? *point : *comma;
}

absl::StatusOr<Nanos> Notation::Timestamp(absl::string_view name,
                                          absl::string_view text) {
  if (!date_order_ && NeedsDateOrder(text)) {
    date_doubt_ = {line_,
                   InvalidValue(name, text,
                                "is ambiguous: no day in the file is past the "
                                "12th, so write the year first")};
    AddAlternative().date_order_ = DateOrder::kMonthFirst;
    date_order_ = DateOrder::kDayFirst;
  }
  const DateOrder order = date_order_.value_or(DateOrder::kDayFirst);
  const std::optional<absl::Time> time = ScanTimestamp(text, order);
  if (!time) {
    const DateOrder other = order == DateOrder::kDayFirst
                                ? DateOrder::kMonthFirst
                                : DateOrder::kDayFirst;
    return InvalidValue(
        name, text,
        ScanTimestamp(text, other)
            ? "has its day and month in another order than the dates above it"
            : "is not a valid date with a four-digit year and seconds, such as "
              "2024-01-31 "
              "18:15:46.68");
  }
  if (*time < absl::UnixEpoch() || *time >= absl::FromUnixNanos(INT64_MAX))
    return InvalidValue(name, text, "does not have a year from 1970 to 2261");
  return Nanos(absl::ToUnixNanos(*time));
}

std::vector<Notation> Notation::TakeAlternatives() {
  return std::exchange(alternatives_, {});
}

Notation& Notation::AddAlternative() {
  Notation alternative = *this;
  alternative.alternatives_.clear();
  return alternatives_.emplace_back(std::move(alternative));
}

}  // namespace berth::workload
