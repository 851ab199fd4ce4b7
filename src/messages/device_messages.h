// The messages that a device's actor takes besides those of pool_messages.h.

#ifndef BERTH_MESSAGES_DEVICE_MESSAGES_H_
#define BERTH_MESSAGES_DEVICE_MESSAGES_H_

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "backend/backend.h"
#include "messages/pool_messages.h"
#include "messages/request_ring.h"
#include "messages/requests.h"
#include "transfer/transfer.h"

namespace berth::internal {

namespace message {

struct Copy {
  RefPtr<Transfer> transfer;
};
// News of an op of another device, which op number `op` waits for.
struct OpSignal {
  RefPtr<Transfer> transfer;
  uint32_t op;
  OpState state;
  // Whoever must know when it has been handled holds the limiter.
  std::shared_ptr<const AdmissionLimiter::Permit> in_flight = nullptr;
};
// Look now at the application's streams, and then reply.
struct CheckStreams {
  RefPtr<Request<void>> request;
};
struct CancelCopy {
  RefPtr<Transfer> transfer;
};
// Keep buffers in use until the application's stream passes a fence.
struct KeepUntil {
  struct Use {
    std::shared_ptr<Fence> fence;
    absl::InlinedVector<View, 1> buffers = {};
    AdmissionLimiter::Permit permit = {};
    // If set, it is then told how the stream fared, on the actor.
    absl::AnyInvocable<void(absl::Status)> then = nullptr;
  };
  std::shared_ptr<Use> use;
};

// Reply, once the device's part of the transfer is all queued or over, with the
// streams that it is in.
struct AwaitQueued {
  RefPtr<Transfer> transfer;
  RefPtr<Request<std::vector<StreamView>>> request;
};

// Ask the driver whether the device has failed.
struct Probe {};

// A device has failed. Its actor tells the supervisor, which tells the others
// on that hardware.
struct Failed {
  int device;
  absl::Status cause;
};

}  // namespace message

using CopyMessage =
    std::variant<message::Copy, message::OpSignal, message::CancelCopy,
                 message::KeepUntil, message::CheckStreams,
                 message::AwaitQueued, message::Probe, message::Failed>;

// The messages that can skip the mailbox of a device's actor while it is awake.
using DeviceRing = RequestRing<message::Copy, message::Allocate, message::Free>;

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_DEVICE_MESSAGES_H_
