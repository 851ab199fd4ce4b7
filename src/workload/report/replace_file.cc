#include "workload/report/replace_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "berth/file_descriptor.h"
#include "core/descriptors.h"
#include "core/status_macros.h"
#include "core/temporary_file.h"

namespace berth::workload {
namespace {

namespace fs = std::filesystem;

absl::Status WriteError(const std::string& path, int error) {
  return internal::FileError(error, absl::StrCat(path, ": cannot write"));
}

absl::Status WriteAll(const std::string& path, int file,
                      absl::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(file, text.data(), text.size());
    if (written < 0) return WriteError(path, errno);
    text.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status WriteAndRename(fs::path target, absl::string_view text) {
  // Unlike fs::canonical, this follows a link to a file that is yet to be made.
  for (std::error_code error; fs::is_symlink(target, error);) {
    const fs::path linked = fs::read_symlink(target, error);
    if (error) return WriteError(target, error.value());
    target = target.parent_path() / linked;
  }
  BERTH_ASSIGN_OR_RETURN(auto file, internal::TemporaryFile::Create(target));
  BERTH_RETURN_IF_ERROR(WriteAll(target, file.block().descriptor(), text));
  return file.Commit();
}

absl::Status Replace(const std::string& path, absl::string_view text) {
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file.get() < 0 && errno == ENOENT) return WriteAndRename(path, text);
  struct stat old = {};
  if (file.get() < 0 || fstat(file.get(), &old) != 0)
    return WriteError(path, errno);
  // Renaming over standard output or error would lose what they hold, as with
  // `--report /dev/stdout >> log`.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open_file = {};
    if (fstat(stream, &open_file) == 0 && open_file.st_dev == old.st_dev &&
        open_file.st_ino == old.st_ino) {
      return WriteAll(path, stream, text);
    }
  }
  return S_ISREG(old.st_mode) ? WriteAndRename(path, text)
                              : WriteAll(path, file.get(), text);
}

}  // namespace

absl::Status ReplaceFile(const std::string& path, absl::string_view text) {
  const absl::Status status = Replace(path, text);
  return status.ok() ? status : absl::DataLossError(status.message());
}

}  // namespace berth::workload
