#ifndef BERTH_WORKLOAD_TRACES_BYTE_READER_H_
#define BERTH_WORKLOAD_TRACES_BYTE_READER_H_

#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

struct archive;
struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace berth::workload {

// Reads a file's bytes, decompressed if it is gzip or zstd. The reader does not
// own the file.
class ByteReader {
 public:
  explicit ByteReader(std::FILE* file);
  ByteReader(const ByteReader&) = delete;
  ByteReader& operator=(const ByteReader&) = delete;
  ~ByteReader();

  // The unread bytes: at least `least`, unless the file ends or status() is an
  // error. Valid until the next call.
  absl::string_view Peek(size_t least = 1) {
    if (buffer_.size() - next_ < least) Fill(least);
    return absl::string_view{buffer_}.substr(next_);
  }
  // `count` is at most the size of the last Peek.
  void Skip(size_t count) { next_ += count; }

  const absl::Status& status() const { return status_; }

 private:
  // The next bytes of the file, after gunzip. Empty at the end, or on an error.
  absl::string_view ReadBlock();
  absl::string_view ReadInput();
  void Fill(size_t least);
  void Fail();

  std::FILE* const file_;
  std::vector<char> input_ = std::vector<char>(size_t{64} << 10);
  // What is left of `input_`.
  absl::string_view unread_;
  // Null unless the file is gzip. libarchive does not verify gzip's checksum,
  // and both it and gzread drop in silence whatever follows a gzip stream.
  std::unique_ptr<z_stream_s> gzip_;
  std::vector<char> block_ = std::vector<char>(size_t{64} << 10);
  // Null once the file has ended or failed.
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::string buffer_;
  size_t next_ = 0;
  absl::Status status_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_BYTE_READER_H_
