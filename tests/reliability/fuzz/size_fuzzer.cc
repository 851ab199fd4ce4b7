#include <cmath>
#include <cstdlib>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/size.h"
#include "reliability/fuzz/fuzz_target.h"

namespace berth::test {
namespace {

using internal::FormatSize;
using internal::ParseSize;

// Parses a valid size independently of ParseSize, in floating point.
long double Estimate(const std::string& lower_case) {
  char* unit = nullptr;
  const long double number = std::strtold(lower_case.c_str(), &unit);
  const bool decimal =
      absl::StrContains(unit, 'b') && !absl::StrContains(unit, 'i');
  int power = 0;
  for (const char prefix : {'k', 'm', 'g', 't'}) {
    ++power;
    if (absl::StrContains(unit, prefix))
      return number * std::pow(decimal ? 1000.0L : 1024.0L, power);
  }
  return number;
}

void CheckSize(absl::string_view text) {
  const absl::StatusOr<uint64_t> bytes = ParseSize(text);
  if (!bytes.ok()) return CheckRefusal(bytes.status());

  const long double estimate = Estimate(absl::AsciiStrToLower(text));
  BERTH_CHECK(std::abs(estimate - *bytes) <= 1 + estimate * 1e-15L);
  BERTH_CHECK(ParseSize(absl::AsciiStrToUpper(text)) == bytes);
  BERTH_CHECK(ParseSize(absl::StrCat(*bytes)) == bytes);

  // FormatSize's output parses back to within two decimals. ParseSize has no
  // unit above TiB, so larger sizes are left out.
  if (*bytes >= 1024 * internal::kTiB) return;
  const uint64_t printed = ParseSize(FormatSize(*bytes)).value();
  BERTH_CHECK(std::max(printed, *bytes) - std::min(printed, *bytes) <=
              1 + *bytes / 200);
}

}  // namespace
}  // namespace berth::test

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  berth::test::CheckSize(berth::test::AsText(data, size));
  return 0;
}
