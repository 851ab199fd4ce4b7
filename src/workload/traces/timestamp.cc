#include "workload/traces/timestamp.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace berth::workload {
namespace {

constexpr absl::string_view kDateSeparators = "/.-";

std::optional<absl::Time> ScanWithDates(
    const std::string& text, std::initializer_list<const char*> dates) {
  // A space in a format matches any number of them, or none.
  for (const char* clock : {"%H:%M:%E*S", "%I:%M:%E*S %p", ""}) {
    for (const char* zone : {"", " %Ez", " UTC"}) {
      for (const char* date : dates) {
        absl::Time time;
        if (absl::ParseTime(absl::StrCat(date, clock, zone), text, &time,
                            nullptr))
          return time;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool NeedsDateOrder(absl::string_view text) {
  const size_t digits = text.find_first_not_of("0123456789");
  return (digits == 1 || digits == 2) &&
         text.find_first_of(kDateSeparators) == digits &&
         text.find_first_of("0123456789", digits) == digits + 1;
}

std::optional<absl::Time> ScanTimestamp(absl::string_view text,
                                        DateOrder order) {
  // Browsers write a narrow no-break space before AM and PM.
  std::string plain =
      absl::StrReplaceAll(text, {{", ", " "}, {",", "."}, {"\u202F", " "}});
  if (!NeedsDateOrder(text)) {
    return ScanWithDates(
        plain, {"%Y-%m-%d ", "%Y-%m-%d%ET", "%Y/%m/%d ", "%Y/%m/%d%ET",
                "%Y.%m.%d ", "%d %b %Y ", "%d-%b-%Y ", "%b %d %Y "});
  }
  const auto date_end = std::ranges::find(plain, ' ');
  for (const char separator : kDateSeparators)
    std::replace(plain.begin(), date_end, separator, '/');
  return ScanWithDates(
      plain, {order == DateOrder::kDayFirst ? "%d/%m/%Y " : "%m/%d/%Y "});
}

}  // namespace berth::workload
