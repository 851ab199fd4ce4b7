// What the readers of both formats produce, and the checks that they share.

#ifndef BERTH_CHECKPOINT_HEADER_H_
#define BERTH_CHECKPOINT_HEADER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "berth/checkpoint.h"
#include "berth/internal/view.h"
#include "core/file_block.h"

namespace berth::internal {

// The safetensors format sets this limit. Berth also applies it to GGUF headers
// and to indexes, so that a wrong length cannot use up the host's memory.
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;
// NumPy's limit.
inline constexpr size_t kMaxDimensions = 64;

// One of a checkpoint's files.
struct CheckpointFile {
  // A FileBlock's view.
  View view;
  // The version whose header was read.
  FileBlock::Version version;

  const FileBlock& block() const { return FileBlock::Of(view); }
};

struct StoredTensor {
  TensorInfo info;
  // From the start of the file.
  uint64_t offset = 0;
};

struct FileHeader {
  // Sorted by offset.
  std::vector<StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

// What a Checkpoint refers to.
struct CheckpointContents {
  struct Location {
    // An index into `files`.
    size_t file;
    uint64_t offset;
  };

  // As given to Checkpoint::Open.
  std::string path;
  std::vector<CheckpointFile> files;
  // Sorted by file and then by offset. `locations` has the same order.
  std::vector<TensorInfo> tensors;
  std::vector<Location> locations;
  std::map<std::string, std::string> metadata;
};

// Sorts `tensors` by offset, and checks that no two overlap and that all lie
// within a file of `file_bytes`.
absl::Status SortAndCheckTensors(std::vector<StoredTensor>& tensors,
                                 uint64_t file_bytes);

// DataLoss, for a file of `file_bytes` in which `what` needs `needed_bytes`.
absl::Status CutShortError(absl::string_view what, uint64_t needed_bytes,
                           uint64_t file_bytes);

// `status`, with the tensor's name before its message.
absl::Status AboutTensor(absl::string_view name, const absl::Status& status);

// `status`, with `path` before its message unless that starts with it already.
absl::Status AboutPath(const std::string& path, const absl::Status& status);

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_HEADER_H_
