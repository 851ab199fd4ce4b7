#include "core/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <cerrno>
#include <vector>

#include "absl/strings/str_cat.h"
#include "berth/sharing.h"

namespace berth::internal {

absl::Status CheckDescriptorError(int error) {
  if (error == ENFILE) {
    return absl::ResourceExhaustedError(
        "too many open files: the system is at its limit of file descriptors "
        "(fs.file-max)");
  }
  if (error != EMFILE) return absl::OkStatus();
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return absl::ResourceExhaustedError(
      absl::StrCat("too many open files: the process is at its limit of ",
                   limit.rlim_cur, " file descriptors (ulimit -n)"));
}

absl::Status CheckDescriptorsLeft(int count) {
  std::vector<FileDescriptor> opened;
  for (int i = 0; i < count; ++i) {
    const int descriptor = open("/", O_PATH | O_CLOEXEC);
    if (descriptor < 0) return CheckDescriptorError(errno);
    opened.emplace_back(descriptor);
  }
  return absl::OkStatus();
}

}  // namespace berth::internal
