#include "memory/spill/file_backing.h"

#include <algorithm>
#include <utility>

#include "core/file_block.h"
#include "core/status_macros.h"

namespace berth::internal {

FileBacking::FileBacking(std::vector<View> files, std::vector<Segment> segments)
    : files_(std::move(files)), segments_(std::move(segments)) {
  std::ranges::sort(segments_, std::less(), &Segment::buffer_offset);
}

Location FileBacking::Locate(uint64_t buffer_offset) const {
  const auto segment =
      std::ranges::partition_point(segments_, [&](const Segment& one) {
        return one.buffer_offset + one.rows * one.row_bytes <= buffer_offset;
      });
  if (segment == segments_.end()) return {};
  if (segment->buffer_offset > buffer_offset)
    return {.bytes = segment->buffer_offset - buffer_offset};
  const uint64_t offset = buffer_offset - segment->buffer_offset;
  const uint64_t row = offset / segment->row_bytes;
  const uint64_t column = offset % segment->row_bytes;
  const View& file = files_[segment->file];
  return {file.block(),
          file.data() + segment->file_offset + row * segment->pitch + column,
          segment->row_bytes - column};
}

absl::Status FileBacking::CheckUnchanged() const {
  for (const View& file : files_)
    BERTH_RETURN_IF_ERROR(FileBlock::Of(file).CheckUnchanged());
  return absl::OkStatus();
}

}  // namespace berth::internal
