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
#include "core/extent.h"
#include "messages/pool_messages.h"
#include "messages/request_ring.h"
#include "messages/requests.h"
#include "transfer/transfer.h"

namespace berth::internal {

class PageHold;
class SpillableBuffer;

// Work for a device's pool, on behalf of the spill actor.
struct PageJob {
  enum class Kind : uint8_t {
    kMap,
    kUnmap,
    // Polls the application's streams, takes back unused memory from arenas,
    // and reads the driver's free memory. Uses no buffer.
    kReclaim,
  };

  Kind kind;
  SpillableBuffer* buffer = nullptr;
  Extent pages = {};
  // Called on the device's actor. Aborted means that kMap found no room.
  absl::AnyInvocable<void(absl::Status)> done = nullptr;
};

namespace message {

struct Copy {
  RefPtr<Transfer> transfer;
};
// Tells copy operation `op` of `transfer` the state of one that it depends on.
struct OpSignal {
  RefPtr<Transfer> transfer;
  uint32_t op;
  OpState state;
  // If set, counts this signal as in flight, so that others can wait for it.
  std::shared_ptr<const AdmissionLimiter::Permit> in_flight = nullptr;
};
// Poll the application's streams now, and then reply.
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
    // If set, called on the actor with the stream's status at the fence.
    absl::AnyInvocable<void(absl::Status)> then = nullptr;
    // Set for a copy's `after` stream, or a Residency's. That stream may be on
    // another GPU, so an error from the fence does not fail this device.
    bool followed = false;
    // If set, keeps spillable pages resident for the stream's work.
    std::shared_ptr<PageHold> hold = nullptr;
  };
  std::shared_ptr<Use> use;
};

// Once this device's ops of `transfer` are all submitted or finished, reply
// with the streams that they were submitted to.
struct AwaitQueued {
  RefPtr<Transfer> transfer;
  RefPtr<Request<std::vector<StreamView>>> request;
};

struct RunPageJob {
  std::shared_ptr<PageJob> job;
};

// Ask the driver whether the device has failed.
struct Probe {};

// A device has failed. Its actor tells the supervisor, which tells the other
// devices on the same hardware.
struct Failed {
  int device;
  absl::Status cause;
};

}  // namespace message

using CopyMessage =
    std::variant<message::Copy, message::OpSignal, message::CancelCopy,
                 message::KeepUntil, message::CheckStreams,
                 message::AwaitQueued, message::RunPageJob, message::Probe,
                 message::Failed>;

// A faster queue than the mailbox, for a device actor's most frequent messages.
using DeviceRing = RequestRing<message::Copy, message::Allocate, message::Free>;

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_DEVICE_MESSAGES_H_
