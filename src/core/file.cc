#include "berth/file.h"

#include <fcntl.h>

#include "absl/strings/str_format.h"
#include "core/file_block.h"
#include "core/status_macros.h"

namespace berth {

using internal::FileBlock;
using internal::View;

absl::StatusOr<File> File::Open(const std::filesystem::path& path, Mode mode) {
  BERTH_ASSIGN_OR_RETURN(
      View whole,
      FileBlock::Open(path, mode == Mode::kRead ? O_RDONLY : O_RDWR));
  return File(std::move(whole));
}

absl::StatusOr<File> File::Create(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(View whole,
                         FileBlock::Open(path, O_RDWR | O_CREAT | O_TRUNC));
  return File(std::move(whole));
}

absl::StatusOr<uint64_t> File::Size() const {
  BERTH_RETURN_IF_ERROR(whole_.status());
  BERTH_ASSIGN_OR_RETURN(const FileBlock::Version version,
                         FileBlock::Of(whole_).ReadVersion());
  return version.bytes;
}

absl::Status File::Sync() const {
  BERTH_RETURN_IF_ERROR(whole_.status());
  return FileBlock::Of(whole_).Sync();
}

View File::RangeBytes(uint64_t byte_offset, size_t count,
                      size_t element_bytes) const {
  if (!whole_.ok()) return whole_;
  if (byte_offset <= whole_.bytes() &&
      count <= (whole_.bytes() - byte_offset) / element_bytes) {
    return whole_.Slice(byte_offset, count * element_bytes, 1);
  }
  return View::Invalid(absl::OutOfRangeError(absl::StrFormat(
      "%s: %d elements of %d bytes at offset %d end beyond the limit of %d "
      "bytes",
      FileBlock::Of(whole_).path(), count, element_bytes, byte_offset,
      whole_.bytes())));
}

}  // namespace berth
