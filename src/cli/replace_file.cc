#include "cli/replace_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "berth/sharing.h"

namespace berth::cli {
namespace {

namespace fs = std::filesystem;

// WriteAll, WriteAndRename and Replace return 0 or an errno.

int WriteAll(const FileDescriptor& file, absl::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    if (written < 0) return errno;
    text.remove_prefix(written);
  }
  return 0;
}

int WriteAndRename(fs::path target, const struct stat* old,
                   absl::string_view text) {
  // Resolve symlinks by hand, as fs::canonical fails if the target is missing.
  for (std::error_code error; fs::is_symlink(target, error);) {
    target = target.parent_path() / fs::read_symlink(target, error);
    if (error) return error.value();
  }
  const fs::path temporary =
      target.parent_path() / absl::StrCat(".berth-", std::random_device()());
  const FileDescriptor file(
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) return errno;
  // Errors are ignored, because some file systems have no permissions.
  if (old != nullptr) fchmod(file.get(), old->st_mode & ACCESSPERMS);
  int error = WriteAll(file, text);
  if (error == 0 && (fsync(file.get()) != 0 ||
                     std::rename(temporary.c_str(), target.c_str()) != 0)) {
    error = errno;
  }
  if (error != 0) unlink(temporary.c_str());
  return error;
}

int Replace(const std::string& path, absl::string_view text) {
  // Open the file first, to refuse a read-only one: rename would replace it.
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file.get() < 0) {
    return errno == ENOENT ? WriteAndRename(path, nullptr, text) : errno;
  }
  struct stat old = {};
  if (fstat(file.get(), &old) != 0) return errno;
  // If the file is standard output or error, as in `--report /dev/stdout >>
  // log`, write to that stream. A rename would lose the file's contents.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open_file = {};
    if (fstat(stream, &open_file) == 0 && open_file.st_dev == old.st_dev &&
        open_file.st_ino == old.st_ino) {
      return WriteAll(FileDescriptor(dup(stream)), text);
    }
  }
  return S_ISREG(old.st_mode) ? WriteAndRename(path, &old, text)
                              : WriteAll(file, text);
}

}  // namespace

absl::Status ReplaceFile(const std::string& path, absl::string_view text) {
  const int error = Replace(path, text);
  if (error == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      path, ": cannot write: ", std::generic_category().message(error)));
}

}  // namespace berth::cli
