#include "workload/traces/byte_reader.h"

#include <archive.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace berth::workload {

ByteReader::ByteReader(std::FILE* file)
    : file_(file), archive_(archive_read_new(), archive_read_free) {
  unread_ = ReadInput();
  if (absl::StartsWith(unread_, "\x1F\x8B")) {
    constexpr int kWithGzipHeader = 16;
    gzip_ = std::make_unique<z_stream>();
    inflateInit2(gzip_.get(), MAX_WBITS + kWithGzipHeader);
  }
  const auto read = [](archive* /*reader*/, void* data,
                       const void** block) -> la_ssize_t {
    ByteReader& self = *static_cast<ByteReader*>(data);
    const absl::string_view bytes = self.ReadBlock();
    *block = bytes.data();
    return self.status_.ok() ? static_cast<la_ssize_t>(bytes.size()) : -1;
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

ByteReader::~ByteReader() {
  if (gzip_ != nullptr) inflateEnd(gzip_.get());
}

absl::string_view ByteReader::ReadInput() {
  const size_t size = std::fread(input_.data(), 1, input_.size(), file_);
  if (std::ferror(file_) != 0)
    status_.Update(absl::InvalidArgumentError(
        absl::StrCat("cannot read: ", std::strerror(errno))));
  return {input_.data(), size};
}

absl::string_view ByteReader::ReadBlock() {
  while (status_.ok()) {
    if (unread_.empty()) unread_ = ReadInput();
    // total_in is 0 between two gzip streams.
    if (gzip_ == nullptr || (unread_.empty() && gzip_->total_in == 0))
      return std::exchange(unread_, {});
    gzip_->next_in =
        reinterpret_cast<Bytef*>(const_cast<char*>(unread_.data()));
    gzip_->avail_in = static_cast<uInt>(unread_.size());
    gzip_->next_out = reinterpret_cast<Bytef*>(block_.data());
    gzip_->avail_out = static_cast<uInt>(block_.size());
    const int result = inflate(gzip_.get(), Z_NO_FLUSH);
    unread_.remove_prefix(unread_.size() - gzip_->avail_in);
    const size_t size = block_.size() - gzip_->avail_out;
    if (result == Z_STREAM_END) {
      inflateReset(gzip_.get());
    } else if (result != Z_OK) {
      status_ = absl::InvalidArgumentError(
          "cannot read: the compressed data is cut short or damaged, or is "
          "followed by other data");
    }
    if (size != 0) return {block_.data(), size};
  }
  return {};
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
