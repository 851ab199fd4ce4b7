#include "core/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "absl/strings/str_cat.h"
#include "berth/file_descriptor.h"
#include "core/errors.h"

namespace berth {

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace berth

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

absl::Status FileError(int error, absl::string_view context) {
  if (const absl::Status limit = CheckDescriptorError(error); !limit.ok())
    return Annotate(limit, context);
  const absl::Status status = absl::ErrnoToStatus(error, context);
  return error == EIO ? absl::DataLossError(status.message()) : status;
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
