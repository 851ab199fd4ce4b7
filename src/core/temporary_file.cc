#include "core/temporary_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth::internal {

// What this process's TemporaryFiles for one path share.
struct TemporaryFile::Target {
  static std::shared_ptr<Target> For(const std::filesystem::path& path) {
    static std::mutex table_mutex;
    static auto* const table =
        new std::map<std::string, std::weak_ptr<Target>>();
    const std::lock_guard lock(table_mutex);
    std::erase_if(*table,
                  [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Target>& entry = (*table)[path];
    std::shared_ptr<Target> target = entry.lock();
    if (target == nullptr) entry = target = std::make_shared<Target>(path);
    return target;
  }

  explicit Target(std::filesystem::path its_path) : path(std::move(its_path)) {}

  const std::filesystem::path path;
  std::atomic<uint64_t> last_created = 0;
  std::mutex commit_mutex;
  uint64_t last_committed = 0;
};

absl::StatusOr<TemporaryFile> TemporaryFile::Create(
    const std::filesystem::path& target) {
  const std::string context = absl::StrCat(target.string(), ": cannot write");
  if (!target.has_filename()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the path \"", target.string(), "\" has no file name"));
  }
  TemporaryFile result;
  // Resolved now, as the process may change its working folder before Commit.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(
      target.has_parent_path() ? target.parent_path() : ".", error);
  if (error) return FileError(error.value(), context + " in its folder");
  result.target_ = Target::For(folder / target.filename());
  result.number_ = ++result.target_->last_created;

  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat(context, ": it exists, and is not a regular file"));
  }
  // A rename would replace even a read-only file.
  if (exists && faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS) != 0)
    return FileError(errno, context);

  const std::filesystem::path temporary =
      folder / absl::StrCat(".berth-", std::random_device()());
  const mode_t mode = exists ? old.st_mode & ACCESSPERMS : 0666;
  FileDescriptor file(
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.get() < 0) return FileError(errno, context);
  result.temporary_ = temporary;
  // Undoes the umask. Errors are ignored: some file systems have no
  // permissions.
  if (exists) fchmod(file.get(), mode);
  BERTH_ASSIGN_OR_RETURN(result.view_,
                         FileBlock::Adopt(std::move(file), target));
  return result;
}

TemporaryFile::~TemporaryFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status TemporaryFile::Commit() {
  BERTH_RETURN_IF_ERROR(block().Sync());
  const std::string context = absl::StrCat(block().path(), ": cannot write");
  const std::lock_guard lock(target_->commit_mutex);
  if (number_ < target_->last_committed) return absl::OkStatus();
  if (std::rename(temporary_.c_str(), target_->path.c_str()) != 0)
    return FileError(errno, context);
  target_->last_committed = number_;
  temporary_.clear();
  // Makes the new name durable. If this fails, a crash leaves the old file or
  // the new one, either of them whole.
  const FileDescriptor folder(open(target_->path.parent_path().c_str(),
                                   O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  fsync(folder.get());
  return absl::OkStatus();
}

}  // namespace berth::internal
