// Waits for Berth's requests on a buffer before another library is given it.

#ifndef BERTH_SERVICE_PENDING_REQUESTS_H_
#define BERTH_SERVICE_PENDING_REQUESTS_H_

#include "absl/status/status.h"
#include "berth/internal/view.h"

namespace berth::internal {

// Blocks until the earlier copies, fills and launches that read or write
// `buffer` are over. `buffer` must be valid. For ordinary host memory, which
// any service may be using, waits for every service.
//
// Inside a Submit function, returns at once: the launch's buffers are ready,
// and later requests on those buffers may be waiting for the launch.
//
// `check_interrupt`, unless null, is called every 50 ms. An error from it ends
// the wait, and is returned.
absl::Status AwaitRequestsOn(const View& buffer,
                             absl::Status (*check_interrupt)() = nullptr);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_PENDING_REQUESTS_H_
