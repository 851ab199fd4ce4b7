#include "workload/traces/byte_reader.h"

#include <archive.h>
#include <fcntl.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace berth::workload {

ByteReader::ByteReader(std::FILE* file)
    : gzip_(gzdopen(fcntl(fileno(file), F_DUPFD_CLOEXEC, 0), "rb"), gzclose),
      archive_(archive_read_new(), archive_read_free) {
  const auto read = [](archive* /*reader*/, void* data,
                       const void** block) -> la_ssize_t {
    ByteReader& self = *static_cast<ByteReader*>(data);
    *block = self.block_.data();
    const int size = gzread(self.gzip_.get(), self.block_.data(),
                            static_cast<unsigned>(self.block_.size()));
    int error = Z_ERRNO;
    if (self.gzip_ != nullptr) gzerror(self.gzip_.get(), &error);
    if (error == Z_OK) return size;
    if (error == Z_ERRNO)
      self.status_ = absl::InvalidArgumentError(
          absl::StrCat("cannot read: ", std::strerror(errno)));
    return -1;
  };
  // Not every filter, since libarchive starts other programs for some.
  archive_read_support_filter_zstd(archive_.get());
  archive_read_support_format_raw(archive_.get());
  archive_read_support_format_empty(archive_.get());
  archive_entry* entry = nullptr;
  int result = archive_read_open(archive_.get(), this, nullptr, read, nullptr);
  if (result == ARCHIVE_OK)
    result = archive_read_next_header(archive_.get(), &entry);
  if (result < 0) Fail();
  if (result == ARCHIVE_EOF) archive_.reset();
}

void ByteReader::Fill(size_t least) {
  buffer_.erase(0, next_);
  next_ = 0;
  while (archive_ != nullptr && buffer_.size() < least) {
    const void* block = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int result =
        archive_read_data_block(archive_.get(), &block, &size, &offset);
    if (result < 0) return Fail();
    if (result == ARCHIVE_EOF) return archive_.reset();
    buffer_.append(static_cast<const char*>(block), size);
  }
}

void ByteReader::Fail() {
  const bool is_zstd =
      archive_filter_code(archive_.get(), 0) == ARCHIVE_FILTER_ZSTD;
  const char* const cause =
      is_zstd ? archive_error_string(archive_.get()) : nullptr;
  status_.Update(absl::InvalidArgumentError(absl::StrCat(
      "cannot read: ", cause != nullptr
                           ? cause
                           : "the compressed data is cut short or damaged")));
  archive_.reset();
}

}  // namespace berth::workload
