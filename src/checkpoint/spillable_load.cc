#include "checkpoint/spillable_load.h"

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "actors/device_blocks.h"
#include "core/status_macros.h"

namespace berth::internal {

absl::StatusOr<FileBacking> BackingOf(const CheckpointContents& contents,
                                      std::span<const PlannedTensor> tensors,
                                      size_t buffer) {
  std::vector<View> files;
  // The index in `files` of each of the checkpoint's files that is used.
  std::map<size_t, size_t> index_of;
  std::vector<FileBacking::Segment> segments;
  for (const PlannedTensor& tensor : tensors) {
    if (tensor.buffer != buffer || tensor.bytes() == 0) continue;
    const auto [file, is_new] = index_of.emplace(tensor.file, files.size());
    if (is_new) {
      BERTH_ASSIGN_OR_RETURN(
          files.emplace_back(),
          contents.files[tensor.file].block().OpenUnchanging());
    }
    segments.push_back({tensor.buffer_offset, file->second, tensor.file_offset,
                        tensor.rows, tensor.row_bytes, tensor.pitch});
  }
  return FileBacking(std::move(files), std::move(segments));
}

SpillableLoad::SpillableLoad(View buffer, FileBacking files)
    : buffer_(std::move(buffer)) {
  SpillableBuffer& storage = SpillableOf(*buffer_.block());
  storage.files = std::make_unique<FileBacking>(std::move(files));
  SpillHandle& spill = *DeviceOf(*buffer_.block()).spill;
  {
    const SpillHandle::Lock lock(spill);
    storage.loading = true;
    lock.table.MarkInFile(storage);
  }
  // These pages can now be spilled even at the cap on host memory.
  spill.NoteMoreSpillable();
}

SpillableLoad::~SpillableLoad() {
  const SpillHandle::Lock lock(*DeviceOf(*buffer_.block()).spill);
  SpillableOf(*buffer_.block()).loading = false;
}

}  // namespace berth::internal
