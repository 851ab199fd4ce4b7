// Finds a checkpoint's files by their names.

#ifndef BERTH_CHECKPOINT_FIND_CHECKPOINT_H_
#define BERTH_CHECKPOINT_FIND_CHECKPOINT_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace berth::internal {

// Returns `path`, unless it is a folder. For a folder, returns the index, the
// safetensors file or the first GGUF file of the checkpoint in it.
absl::StatusOr<std::filesystem::path> FindCheckpointFile(
    const std::filesystem::path& path);

// A file name of the form "model-00002-of-00005.gguf".
struct PartName {
  // Unset if `path` does not have that form.
  static std::optional<PartName> Parse(const std::filesystem::path& path);

  // The path of another part of the same checkpoint. Parts count from 1.
  std::string PathOf(int part) const;

  std::string prefix;
  int number = 0;
  int count = 0;
  std::string extension;
};

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_FIND_CHECKPOINT_H_
