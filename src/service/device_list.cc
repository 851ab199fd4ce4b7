#include "service/device_list.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/errors.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// The start of `text`, escaped for an error message.
std::string Excerpt(absl::string_view text) {
  constexpr size_t kMaxQuoted = 60;
  return absl::Utf8SafeCHexEscape(text.substr(0, kMaxQuoted));
}

struct Halves {
  absl::string_view before;
  std::optional<absl::string_view> after;
};

Halves SplitAt(absl::string_view text, absl::string_view separators) {
  const size_t at = text.find_first_of(separators);
  if (at == absl::string_view::npos) return {text, std::nullopt};
  return {absl::StripAsciiWhitespace(text.substr(0, at)),
          absl::StripAsciiWhitespace(text.substr(at + 1))};
}

absl::StatusOr<int> ParseNumber(absl::string_view what, absl::string_view text,
                                int least, int most) {
  int number = 0;
  if (std::all_of(text.begin(), text.end(), absl::ascii_isdigit) &&
      absl::SimpleAtoi(text, &number) && number >= least && number <= most) {
    return number;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "the %s must be a whole number from %d to %d", what, least, most));
}

absl::StatusOr<DeviceEntry> ParseEntry(absl::string_view text) {
  const auto [target, amount] = SplitAt(text, "=");
  const auto [backend, index] = SplitAt(target, ":");
  DeviceEntry entry{absl::AsciiStrToLower(backend)};
  if (backend.empty()) {
    return absl::InvalidArgumentError(
        "expected BACKEND[:INDEX][=[COUNTx]SIZE]");
  }
  if (entry.backend == "auto") {
    return absl::InvalidArgumentError("auto must stand alone");
  }
  if (index) {
    constexpr int kLargestIndex = 65535;
    BERTH_ASSIGN_OR_RETURN(entry.ordinal,
                           ParseNumber("index", *index, 0, kLargestIndex));
  }
  if (!amount) return entry;

  const auto [count, size] = SplitAt(*amount, "xX");
  if (size) {
    BERTH_ASSIGN_OR_RETURN(entry.count,
                           ParseNumber("count", count, 1, kMaxDevices));
  }
  BERTH_ASSIGN_OR_RETURN(entry.bytes, ParseSize(size.value_or(*amount)));
  return entry;
}

}  // namespace

absl::StatusOr<std::vector<DeviceEntry>> ParseDeviceList(
    absl::string_view list) {
  std::vector<DeviceEntry> entries;
  for (absl::string_view text : absl::StrSplit(list, ',')) {
    text = absl::StripAsciiWhitespace(text);
    absl::StatusOr<DeviceEntry> entry = ParseEntry(text);
    if (!entry.ok()) {
      return Annotate(entry.status(),
                      absl::StrFormat("entry %d, \"%s\"", entries.size() + 1,
                                      Excerpt(text)));
    }
    entries.push_back(*std::move(entry));
  }
  return entries;
}

absl::StatusOr<DeviceEntry> ParseDeviceName(absl::string_view name) {
  BERTH_ASSIGN_OR_RETURN(std::vector<DeviceEntry> entries,
                         ParseDeviceList(name));
  if (entries.size() == 1 && !entries.front().bytes)
    return std::move(entries.front());
  return absl::InvalidArgumentError(absl::StrFormat(
      "\"%s\" is not of the form BACKEND[:INDEX]", Excerpt(name)));
}

}  // namespace berth::internal
