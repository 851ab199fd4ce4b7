// The messages for an actor that owns a pool: a device's actor, or the pinned
// pool's. Like all messages, they carry untyped bytes, and are copyable, as CAF
// requires. A reply is no message: the receiver answers the request directly.

#ifndef BERTH_MESSAGES_POOL_MESSAGES_H_
#define BERTH_MESSAGES_POOL_MESSAGES_H_

#include <cstdint>
#include <variant>
#include <vector>

#include "berth/internal/ref_ptr.h"
#include "berth/stats.h"
#include "core/block.h"
#include "messages/requests.h"

namespace berth::internal {

namespace message {

// Something has changed that the actor should look at.
struct Wake {};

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

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_POOL_MESSAGES_H_
