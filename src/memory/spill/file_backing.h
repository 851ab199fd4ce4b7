#ifndef BERTH_MEMORY_SPILL_FILE_BACKING_H_
#define BERTH_MEMORY_SPILL_FILE_BACKING_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "berth/internal/view.h"
#include "memory/spill/location.h"

namespace berth::internal {

// Says which bytes of which files a spillable buffer was loaded from, so that
// its clean pages can be read again and need no host copy. Thread-safe.
class FileBacking {
 public:
  // `rows` rows of `row_bytes`, which are contiguous in the buffer and `pitch`
  // apart in file number `file`.
  struct Segment {
    uint64_t buffer_offset;
    size_t file;
    uint64_t file_offset;
    uint64_t rows;
    uint64_t row_bytes;
    uint64_t pitch;
  };

  // `files` are from FileBlock::OpenUnchanging. No segment may be empty.
  FileBacking(std::vector<View> files, std::vector<Segment> segments);

  // The bytes between segments are zeros.
  Location Locate(uint64_t buffer_offset) const;
  // Blocks.
  absl::Status CheckUnchanged() const;

 private:
  const std::vector<View> files_;
  // Sorted by `buffer_offset`.
  std::vector<Segment> segments_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SPILL_FILE_BACKING_H_
