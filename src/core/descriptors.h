// Running out of file descriptors.

#ifndef BERTH_CORE_DESCRIPTORS_H_
#define BERTH_CORE_DESCRIPTORS_H_

#include "absl/status/status.h"

namespace berth::internal {

// ResourceExhausted, naming the limit, if `error` is the errno for having no
// descriptor left. OK for any other.
absl::Status CheckDescriptorError(int error);

// The same unless `count` more can be opened now. For calls into code that
// would exit, or blame something else, if they could not.
absl::Status CheckDescriptorsLeft(int count);

}  // namespace berth::internal

#endif  // BERTH_CORE_DESCRIPTORS_H_
