#include "core/temporary_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth::internal {

absl::StatusOr<TemporaryFile> TemporaryFile::Create(
    const std::filesystem::path& target) {
  const std::string context = absl::StrCat(target.string(), ": cannot write");
  TemporaryFile result;
  // Absolute, in case the process changes its working folder before Commit.
  std::error_code error;
  result.target_ = std::filesystem::absolute(target, error);
  if (error) return FileError(error.value(), context);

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
      result.target_.parent_path() /
      absl::StrCat(".berth-", std::random_device()());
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
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0)
    return FileError(errno, context);
  temporary_.clear();
  // Makes the new name durable. If this fails, a crash leaves the old file or
  // the new one, either of them whole.
  const FileDescriptor folder(
      open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  fsync(folder.get());
  return absl::OkStatus();
}

}  // namespace berth::internal
