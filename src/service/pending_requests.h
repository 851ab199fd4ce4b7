// Waits for Berth's requests on a buffer before another library is given it.

#ifndef BERTH_SERVICE_PENDING_REQUESTS_H_
#define BERTH_SERVICE_PENDING_REQUESTS_H_

#include "absl/status/status.h"
#include "berth/internal/view.h"

namespace berth::internal {

// Blocks until the copies, fills and launches that were sent before the call,
// and read or write the bytes of `buffer`, are over. `buffer` must be valid.
// For ordinary host memory this waits for every service, since any may be using
// it.
//
// Inside a launch it returns at once: the buffers that the launch lists are
// ready, and requests on them may be waiting for the launch.
absl::Status AwaitRequestsOn(const View& buffer);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_PENDING_REQUESTS_H_
