// Everything that Berth's actors are sent. Messages carry bytes, not types, and
// are copyable, as CAF requires.

#ifndef BERTH_MESSAGES_MESSAGES_H_
#define BERTH_MESSAGES_MESSAGES_H_

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "berth/internal/ref_ptr.h"
#include "berth/stats.h"
#include "core/block.h"
#include "messages/request_ring.h"
#include "messages/requests.h"
#include "transfer/transfer.h"

namespace berth::internal {
namespace message {

// Something has changed that the actor should look at.
struct Wake {};

// To the actor of a pool: a device's, or the host's.

struct Allocate {
  RefPtr<AllocateRequest> request;
  // What placement booked for it.
  uint64_t booked_bytes = 0;
};
// The request was cancelled. Placement gets this too.
struct Withdraw {
  RefPtr<AllocateRequest> request;
};
// Nothing holds the block any more. It is the receiver's to destroy.
struct Free {
  Block* block;
};
// Read again how much the driver has left.
struct Resample {};
struct GetLoad {
  RefPtr<Request<DeviceLoad>> request;
};
struct GetMemoryStats {
  RefPtr<Request<MemoryStats>> request;
};
struct GetSnapshot {
  RefPtr<Request<std::vector<LiveBuffer>>> request;
};

struct ResetStats {
  RefPtr<Request<void>> request;
  Reset reset;
};

struct EmptyCache {
  RefPtr<Request<void>> request;
};
struct Synchronize {
  RefPtr<Request<void>> request;
};
struct Drain {
  RefPtr<Request<void>> request;
  Instant deadline;
  // How often the pool had been resumed when this was sent.
  uint64_t resumes;
};
// The service is shutting down: let nothing wait any more. Placement gets this
// too.
struct EndWaits {};

// The shutdown has run out of time: cancel all that can be.
struct Abandon {};

}  // namespace message

// Hot messages come first, because CAF tries handlers in order.
using PoolMessage =
    std::variant<message::Allocate, message::Free, message::Wake,
                 message::Withdraw, message::Resample, message::GetLoad,
                 message::GetMemoryStats, message::GetSnapshot,
                 message::ResetStats, message::EmptyCache, message::Synchronize,
                 message::Drain, message::EndWaits, message::Abandon>;

namespace message {

// To a device's actor only.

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

// To the supervisor, which also takes Wake, Probe and Failed.

// The service is shutting down, and should be done by then.
struct StopBy {
  Instant deadline;
};

// To placement.

struct Place {
  RefPtr<AllocateRequest> request;
};
struct Refused {
  RefPtr<AllocateRequest> request;
  int device;
  absl::Status why;
  uint64_t room_version;
};
// Pass this on, so that it does not overtake the allocations sent before it.
struct Forward {
  int device;
  PoolMessage message;
};
// A pool has granted, or dismissed, a member of a group.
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

using CopyMessage =
    std::variant<message::Copy, message::OpSignal, message::CancelCopy,
                 message::KeepUntil, message::CheckStreams,
                 message::AwaitQueued, message::Probe, message::Failed>;

// The messages that can skip the mailbox of a device's actor while it is awake.
using DeviceRing = RequestRing<message::Copy, message::Allocate, message::Free>;

using SupervisorMessage = std::variant<message::Wake, message::Probe,
                                       message::Failed, message::StopBy>;

using PlacementMessage =
    std::variant<message::Place, message::Refused, message::Wake,
                 message::MemberAnswered, message::Withdraw, message::Forward,
                 message::Choose, message::Explain, message::EndWaits>;

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_MESSAGES_H_
