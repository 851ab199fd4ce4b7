// The messages for an actor that owns a pool: a device's, or the pinned pool's.
// No message is templated on an element type, and all are copyable, as CAF
// requires. To reply, the receiver completes the request's future directly.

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

// Wakes the actor, to poll state that changed outside its mailbox.
struct Wake {};

struct Allocate {
  RefPtr<AllocateRequest> request;
  // The bytes that placement deducted from its estimate of free memory here.
  uint64_t booked_bytes = 0;
};
// Stop waiting for a cancelled request. Also sent to the placement actor.
struct Withdraw {
  RefPtr<AllocateRequest> request;
};
// The block's last reference is gone. The receiver must destroy the block.
struct Free {
  Block* block;
};
// Sample the driver's free memory again.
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
  // How often the device had been resumed. One more Resume cancels this drain.
  uint64_t resumes;
};
// Shutdown has begun: end all waits for memory or for a drain, placement's too.
struct EndWaits {};

// The shutdown's deadline has passed: cancel everything that can be cancelled.
struct Abandon {};

}  // namespace message

// The most frequent messages come first, because CAF tries handlers in order.
using PoolMessage =
    std::variant<message::Allocate, message::Free, message::Wake,
                 message::Withdraw, message::Resample, message::GetLoad,
                 message::GetMemoryStats, message::GetSnapshot,
                 message::ResetStats, message::EmptyCache, message::Synchronize,
                 message::Drain, message::EndWaits, message::Abandon>;

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_POOL_MESSAGES_H_
