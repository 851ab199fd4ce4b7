#ifndef BERTH_ACTORS_DEVICE_INBOX_H_
#define BERTH_ACTORS_DEVICE_INBOX_H_

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "core/admission_limiter.h"
#include "messages/actor_ref.h"
#include "messages/device_messages.h"
#include "messages/pool_messages.h"

namespace berth::internal {

// How requests reach a device's actor, or the pinned pool's: the limits that
// admit them, and the actor's mailbox. Thread-safe.
struct DeviceInbox {
  DeviceInbox(uint64_t max_requests, uint64_t max_bytes)
      : copies(max_requests, max_bytes),
        queries(max_requests),
        recorded_uses(max_requests) {}

  // Returns true if the actor will handle the message, false if it has stopped.
  template <typename Message>
  bool Send(Message message) {
    if constexpr (DeviceRing::kCarries<Message>) {
      if (ring != nullptr && ring->TryPush(message)) return true;
    }
    if constexpr (std::is_constructible_v<PoolMessage, Message>) {
      return pool_actor.Send(std::move(message));
    } else {
      return device_actor.Send(std::move(message));
    }
  }

  // ActorRuntime::Spawn sets these three members. For a device, both ActorRefs
  // lead to one actor. `ring` is null for the pinned pool, and in a simulation.
  ActorRef<PoolMessage> pool_actor;
  ActorRef<CopyMessage> device_actor;
  std::unique_ptr<DeviceRing> ring;

  // Limits on unfinished requests. Separate, so copies cannot shut out queries.
  AdmissionLimiter copies;
  AdmissionLimiter queries;
  AdmissionLimiter recorded_uses;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_INBOX_H_
