// For handing memory to a consumer that cannot know of Berth's requests.

#ifndef BERTH_SERVICE_PENDING_REQUESTS_H_
#define BERTH_SERVICE_PENDING_REQUESTS_H_

#include <memory>

#include "absl/status/status.h"
#include "berth/internal/view.h"

namespace berth::internal {

class Runtime;

// Has AwaitRequestsOn cover that service. Thread-safe.
void TrackRequestsOf(const std::shared_ptr<Runtime>& runtime);

// Blocks until the copies, fills and launches that were sent before the call,
// and read or write the bytes of `buffer`, are over. The buffer is valid. Host
// memory may be in the requests of any service, so each is asked.
//
// Inside a launch it returns at once: the buffers that the launch lists are
// ready, and requests on them may be waiting for the launch.
absl::Status AwaitRequestsOn(const View& buffer);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_PENDING_REQUESTS_H_
