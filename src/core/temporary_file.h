#ifndef BERTH_CORE_TEMPORARY_FILE_H_
#define BERTH_CORE_TEMPORARY_FILE_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/file_block.h"

namespace berth::internal {

// A new file that replaces a target atomically, once it is whole. Until Commit
// it has a hidden name in the target's folder, and the destructor deletes it.
// Errors name the target.
class TemporaryFile {
 public:
  // The new file gets the permissions of the target, if that exists. Fails if
  // the target is read-only, or is not a regular file. If the target is a
  // symbolic link, the link itself is replaced.
  static absl::StatusOr<TemporaryFile> Create(
      const std::filesystem::path& target);

  TemporaryFile(TemporaryFile&& other) noexcept
      : view_(std::move(other.view_)),
        temporary_(std::exchange(other.temporary_, {})),
        target_(std::move(other.target_)),
        number_(other.number_) {}
  ~TemporaryFile();

  const View& view() const { return view_; }
  const FileBlock& block() const { return FileBlock::Of(view_); }

  // Syncs the file, and renames it to the target. If a TemporaryFile that was
  // created later has replaced the target already, that one stays.
  absl::Status Commit();

 private:
  struct Target;

  TemporaryFile() = default;

  View view_;
  // Empty if there is nothing to delete.
  std::filesystem::path temporary_;
  std::shared_ptr<Target> target_;
  // Counts the TemporaryFiles of `target_`, from 1.
  uint64_t number_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_TEMPORARY_FILE_H_
