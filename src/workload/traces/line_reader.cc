#include "workload/traces/line_reader.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/status_macros.h"

namespace berth::workload {

bool LineReader::Next() {
  while (status_.ok() && !at_end_) {
    status_ = ReadLine();
    if (status_.ok() && !absl::StripAsciiWhitespace(line_).empty()) return true;
  }
  return false;
}

absl::Status LineReader::ReadLine() {
  ++number_;
  line_.clear();
  while (true) {
    const absl::string_view bytes = bytes_.Peek();
    at_end_ = bytes.empty();
    if (at_end_) {
      BERTH_RETURN_IF_ERROR(bytes_.status());
      break;
    }
    const auto* const end = std::ranges::find_if(
        bytes, [](char c) { return c == '\n' || c == '\r' || c == '\0'; });
    line_.append(bytes.begin(), end);
    bytes_.Skip(end - bytes.begin());
    if (line_.size() > kMaxLineBytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the line is longer than the limit of ", kMaxLineBytes, " bytes"));
    }
    if (end == bytes.end()) continue;
    if (*end == '\0') {
      return absl::InvalidArgumentError(
          "a zero byte: this is UTF-16 or binary, not UTF-8 text, gzip or "
          "zstd");
    }
    bytes_.Skip(absl::StartsWith(bytes_.Peek(2), "\r\n") ? 2 : 1);
    break;
  }
  if (absl::StartsWith(line_, kByteOrderMark)) {
    line_.erase(0, kByteOrderMark.size());
  }
  return absl::OkStatus();
}

}  // namespace berth::workload
