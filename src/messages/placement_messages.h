#ifndef BERTH_MESSAGES_PLACEMENT_MESSAGES_H_
#define BERTH_MESSAGES_PLACEMENT_MESSAGES_H_

#include <cstdint>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "messages/pool_messages.h"
#include "messages/requests.h"

namespace berth::internal {

namespace message {

struct Place {
  RefPtr<AllocateRequest> request;
};
// A device had no room for the request, so placement must choose again. If
// `why` is DeadlineExceeded, the request's wait has ended, and it fails.
struct Refused {
  RefPtr<AllocateRequest> request;
  int device;
  absl::Status why;
  uint64_t room_version;
};
// Relay `message` to a device, so that it arrives after earlier allocations.
struct Forward {
  int device;
  PoolMessage message;
};
// A pool has allocated, or failed for good, one buffer of a group allocation.
struct MemberAnswered {
  RefPtr<AllocateRequest> request;
  absl::StatusOr<View> buffer;
};
struct Choose {
  RefPtr<PlacementQuery<int>> request;
};
struct Explain {
  RefPtr<PlacementQuery<Explanation>> request;
};

}  // namespace message

using PlacementMessage =
    std::variant<message::Place, message::Refused, message::Wake,
                 message::MemberAnswered, message::Withdraw, message::Forward,
                 message::Choose, message::Explain, message::EndWaits>;

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_PLACEMENT_MESSAGES_H_
