#ifndef BERTH_CORE_DESCRIPTORS_H_
#define BERTH_CORE_DESCRIPTORS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace berth::internal {

// Returns ResourceExhausted, naming the limit, if the errno `error` means that
// no file descriptor is left. Returns OK for any other errno.
absl::Status CheckDescriptorError(int error);

// The status for a file system call that failed with errno `error`. The message
// is "`context`: " and the cause.
absl::Status FileError(int error, absl::string_view context);

// ResourceExhausted unless `count` more descriptors can be opened now. Call
// before library code that would exit, or misreport, if out of descriptors.
absl::Status CheckDescriptorsLeft(int count);

}  // namespace berth::internal

#endif  // BERTH_CORE_DESCRIPTORS_H_
