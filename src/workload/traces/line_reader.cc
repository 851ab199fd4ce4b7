#include "workload/traces/line_reader.h"

#include <cerrno>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace berth::workload {
namespace {

constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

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
  int c = getc_unlocked(file_);
  for (; c != EOF && c != '\n' && c != '\r'; c = getc_unlocked(file_)) {
    if (c == '\0') {
      return absl::InvalidArgumentError(
          "a zero byte: this is UTF-16, compressed or binary, not UTF-8 text");
    }
    if (line_.size() == kMaxLineBytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the line is longer than the limit of ", kMaxLineBytes, " bytes"));
    }
    line_ += static_cast<char>(c);
  }
  if (c == '\r') {
    c = getc_unlocked(file_);
    if (c != '\n') std::ungetc(c, file_);
  }
  at_end_ = c == EOF;
  if (at_end_ && std::ferror(file_)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read: ", std::strerror(errno)));
  }
  if (absl::StartsWith(line_, kByteOrderMark)) {
    line_.erase(0, kByteOrderMark.size());
  }
  return absl::OkStatus();
}

}  // namespace berth::workload
