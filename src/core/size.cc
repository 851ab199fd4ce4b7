#include "core/size.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace berth::internal {
namespace {

std::optional<uint64_t> UnitBytes(absl::string_view text) {
  const std::string unit = absl::AsciiStrToLower(text);
  if (unit.empty() || unit == "b") return 1;
  const size_t index = absl::string_view("kmgt").find(unit[0]);
  const std::string suffix = unit.substr(1);
  if (index == absl::string_view::npos) return std::nullopt;
  if (!suffix.empty() && suffix != "ib" && suffix != "b") return std::nullopt;
  uint64_t bytes = 1;
  for (size_t i = 0; i <= index; ++i) bytes *= suffix == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(absl::string_view text) {
  const auto error = [text](absl::string_view cause) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "size \"%s\" %s", absl::Utf8SafeCHexEscape(text.substr(0, 40)), cause));
  };
  const absl::string_view trimmed = absl::StripAsciiWhitespace(text);
  const absl::string_view number =
      trimmed.substr(0, trimmed.find_first_not_of("0123456789."));
  const std::optional<uint64_t> unit = UnitBytes(
      absl::StripLeadingAsciiWhitespace(trimmed.substr(number.size())));
  const auto points = std::count(number.begin(), number.end(), '.');
  if (!unit || points > 1 || number.size() == static_cast<size_t>(points)) {
    return error(
        "is not a number with an optional unit, such as 64KiB or 8GiB");
  }
  // The digit limit keeps `digits * *unit`, below, within 128 bits.
  constexpr size_t kMaxDigits = 24;
  if (number.size() > kMaxDigits) return error("has too many digits");

  absl::uint128 digits = 0;
  absl::uint128 divisor = 1;
  bool in_fraction = false;
  for (const char c : number) {
    if (c == '.') {
      in_fraction = true;
      continue;
    }
    digits = digits * 10 + (c - '0');
    if (in_fraction) divisor *= 10;
  }
  if (*unit == 1 && digits % divisor != 0) {
    return error("is not a whole number of bytes");
  }
  const absl::uint128 bytes = digits * *unit / divisor;
  if (bytes > std::numeric_limits<uint64_t>::max()) {
    return error("does not fit in 64 bits");
  }
  return absl::Uint128Low64(bytes);
}

std::string FormatSize(uint64_t bytes) {
  static constexpr std::array kUnits = {"B",   "KiB", "MiB", "GiB",
                                        "TiB", "PiB", "EiB"};
  size_t index = 0;
  uint64_t unit = 1;
  while (bytes / unit >= 1024) {
    unit *= 1024;
    ++index;
  }
  if (bytes % unit == 0) {
    return absl::StrFormat("%d %s", bytes / unit, kUnits[index]);
  }
  return absl::StrFormat("%.2f %s",
                         static_cast<double>(bytes) / static_cast<double>(unit),
                         kUnits[index]);
}

absl::StatusOr<uint64_t> BytesOf(uint64_t count, uint64_t element_bytes) {
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(count, element_bytes, &bytes)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the size of %d elements of %d bytes overflows", count, element_bytes));
  }
  return bytes;
}

}  // namespace berth::internal
