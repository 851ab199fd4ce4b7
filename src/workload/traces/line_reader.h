#ifndef BERTH_WORKLOAD_TRACES_LINE_READER_H_
#define BERTH_WORKLOAD_TRACES_LINE_READER_H_

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "workload/traces/byte_reader.h"

namespace berth::workload {

// Far above any real row, but low enough to refuse a non-trace file quickly.
inline constexpr size_t kMaxLineBytes = size_t{1} << 20;

inline constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Iterates over the non-blank lines of a text file. Lines end in LF, CRLF or
// CR. The file may be compressed, and the reader does not own it.
class LineReader {
 public:
  explicit LineReader(std::FILE* file) : bytes_(file) {}

  // Moves to the next line. False at the end, or if status() is an error.
  bool Next();

  // The current line, less its line end or byte-order mark. Valid until Next().
  absl::string_view line() const { return line_; }
  // The number of the current or failed line, from 1, counting blank lines.
  uint64_t number() const { return number_; }
  // Whether the file ends in this line, with no line end.
  bool at_end() const { return at_end_; }
  const absl::Status& status() const { return status_; }

  // What follows the current line.
  ByteReader& rest() { return bytes_; }
  // Sets the line that an error is reported on.
  void set_number(uint64_t number) { number_ = number; }

 private:
  absl::Status ReadLine();

  ByteReader bytes_;
  std::string line_;
  uint64_t number_ = 0;
  bool at_end_ = false;
  absl::Status status_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_LINE_READER_H_
