#ifndef BERTH_ACTORS_PLACEMENT_HANDLE_H_
#define BERTH_ACTORS_PLACEMENT_HANDLE_H_

#include <atomic>
#include <cstdint>
#include <utility>

#include "actors/recording.h"
#include "actors/tenant_counters.h"
#include "core/admission_limiter.h"
#include "messages/actor_ref.h"
#include "messages/placement_messages.h"

namespace berth::internal {

// The mailbox and shared flags of the actor that picks pools. Thread-safe.
class PlacementHandle {
 public:
  PlacementHandle(uint64_t max_queued, uint64_t max_waiting)
      : immediate(max_queued), waiting(max_waiting) {}

  ActorRef<PlacementMessage> actor;
  // Limits on unfinished allocations: ones that never wait, and ones that may.
  AdmissionLimiter immediate;
  AdmissionLimiter waiting;

  RecordingSlot recording;
  TenantCounters tenants;

  // Sends `message` to the actor. is_routing() is then true until NoteRouted.
  void Route(PlacementMessage message) {
    ++unrouted_;
    actor.Send(std::move(message));
  }
  void NoteRouted() { --unrouted_; }

  // While both are false, a request can skip this actor without overtaking any.
  bool is_routing() const { return unrouted_ != 0; }
  bool has_waiters() const { return has_waiters_; }

  // Records whether any request waits for memory. The actor calls this before
  // reading the pools' loads, so that a concurrent NoteRoom is not missed.
  void SetWaiters(bool any) {
    has_waiters_ = any;
    wants_wake_ = any;
  }
  // Reports freed memory: wakes the actor, once, if any request is waiting.
  void NoteRoom() {
    if (wants_wake_ && wants_wake_.exchange(false)) actor.Send(message::Wake{});
  }

 private:
  std::atomic<uint64_t> unrouted_ = 0;
  std::atomic<bool> has_waiters_ = false;
  std::atomic<bool> wants_wake_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_PLACEMENT_HANDLE_H_
