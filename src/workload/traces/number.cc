#include "workload/traces/number.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/status_macros.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

absl::string_view ConsumeDigits(absl::string_view& text) {
  const absl::string_view digits =
      text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

// Returns whether the sign is a minus.
bool ConsumeSign(absl::string_view& text) {
  return !absl::ConsumePrefix(&text, "+") && absl::ConsumePrefix(&text, "-");
}

// The number digits * 10^exponent.
struct Decimal {
  bool negative = false;
  std::string digits;
  int64_t exponent = 0;
};

std::optional<Decimal> ScanDecimal(absl::string_view text) {
  Decimal number;
  number.negative = ConsumeSign(text);
  number.digits = std::string{ConsumeDigits(text)};
  if (absl::ConsumePrefix(&text, ".")) {
    const absl::string_view fraction = ConsumeDigits(text);
    absl::StrAppend(&number.digits, fraction);
    number.exponent -= std::ssize(fraction);
  }
  if (absl::ConsumePrefix(&text, "e") || absl::ConsumePrefix(&text, "E")) {
    const bool negative = ConsumeSign(text);
    const absl::string_view digits = ConsumeDigits(text);
    int exponent = 0;
    if (digits.size() > 3 || !absl::SimpleAtoi(digits, &exponent)) {
      return std::nullopt;
    }
    number.exponent += negative ? -exponent : exponent;
  }
  if (number.digits.empty() || !text.empty()) return std::nullopt;
  return number;
}

// A number rounded to the nearest integer.
struct Rounded {
  bool negative = false;
  uint64_t magnitude = 0;
  bool exact = true;
};

// Reads `text`, times `scale`, which is a power of ten.
absl::StatusOr<Rounded> ParseRounded(absl::string_view name,
                                     absl::string_view text, int64_t scale) {
  std::optional<Decimal> number = ScanDecimal(text);
  if (!number) {
    return InvalidValue(
        name, text,
        "is not a plain number, such as 1234 or 1234.5, without a unit");
  }
  for (; scale > 1; scale /= 10) ++number->exponent;

  const int64_t length = std::ssize(number->digits);
  const auto digit = [&](int64_t i) {
    return i >= 0 && i < length ? number->digits[i] - '0' : 0;
  };
  const int64_t point = length + number->exponent;
  uint64_t value = 0;
  bool overflow = false;
  for (int64_t i = 0; i < point; ++i) {
    overflow |= __builtin_mul_overflow(value, 10, &value);
    overflow |= __builtin_add_overflow(value, digit(i), &value);
  }
  if (digit(point) >= 5) overflow |= __builtin_add_overflow(value, 1, &value);
  if (overflow) return InvalidValue(name, text, "is too large");
  return Rounded{
      .negative = number->negative && value != 0,
      .magnitude = value,
      .exact = number->digits.find_first_not_of(
                   '0', std::max<int64_t>(point, 0)) == std::string::npos};
}

// Fails for "12.345" and "12,345", where the mark may be a thousands separator.
absl::Status CheckMarkIsDecimal(absl::string_view name,
                                absl::string_view text) {
  absl::string_view rest = text;
  ConsumeSign(rest);
  const absl::string_view whole = ConsumeDigits(rest);
  if (!whole.empty() && whole.size() <= 3 && whole.front() != '0' &&
      (absl::ConsumePrefix(&rest, ".") || absl::ConsumePrefix(&rest, ",")) &&
      ConsumeDigits(rest).size() == 3 && rest.empty()) {
    return InvalidValue(
        name, text,
        "is ambiguous: remove the mark if it separates thousands, or "
        "add a trailing zero if it is a decimal point");
  }
  return absl::OkStatus();
}

absl::StatusOr<Rounded> ParseWhole(absl::string_view name,
                                   absl::string_view text) {
  BERTH_RETURN_IF_ERROR(CheckMarkIsDecimal(name, text));
  BERTH_ASSIGN_OR_RETURN(const Rounded number, ParseRounded(name, text, 1));
  if (!number.exact) return InvalidValue(name, text, "is not a whole number");
  return number;
}

}  // namespace

absl::Status InvalidValue(absl::string_view name, absl::string_view text,
                          absl::string_view cause) {
  if (text.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(name, " is empty"));
  }
  return absl::InvalidArgumentError(
      absl::StrCat(name, " ", Quote(text), " ", cause));
}

absl::StatusOr<uint64_t> ParseCount(absl::string_view name,
                                    absl::string_view text) {
  BERTH_ASSIGN_OR_RETURN(const Rounded number, ParseWhole(name, text));
  if (number.negative) return InvalidValue(name, text, "is negative");
  return number.magnitude;
}

absl::StatusOr<int32_t> ParseInteger(absl::string_view name,
                                     absl::string_view text) {
  BERTH_ASSIGN_OR_RETURN(const Rounded number, ParseWhole(name, text));
  if (number.magnitude > INT32_MAX)
    return InvalidValue(name, text, "is too large");
  const auto magnitude = static_cast<int32_t>(number.magnitude);
  return number.negative ? -magnitude : magnitude;
}

absl::StatusOr<Nanos> ParseTime(absl::string_view name, absl::string_view text,
                                Nanos unit) {
  BERTH_ASSIGN_OR_RETURN(const Rounded number,
                         ParseRounded(name, text, unit.count()));
  if (number.negative) return InvalidValue(name, text, "is negative");
  if (number.magnitude > INT64_MAX)
    return InvalidValue(name, text, "is too large");
  return Nanos(number.magnitude);
}

}  // namespace berth::workload
