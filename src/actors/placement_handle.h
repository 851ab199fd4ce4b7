#ifndef BERTH_ACTORS_PLACEMENT_HANDLE_H_
#define BERTH_ACTORS_PLACEMENT_HANDLE_H_

#include <atomic>
#include <cstdint>
#include <utility>

#include "actors/recording.h"
#include "core/admission_limiter.h"
#include "messages/actor_ref.h"
#include "messages/placement_messages.h"

namespace berth::internal {

// How callers and pools reach a placement actor. Thread-safe.
class PlacementHandle {
 public:
  PlacementHandle(uint64_t max_queued, uint64_t max_waiting)
      : immediate(max_queued), waiting(max_waiting) {}

  ActorRef<PlacementMessage> actor;
  // Limits for allocations that never wait for memory, and for those that may.
  AdmissionLimiter immediate;
  AdmissionLimiter waiting;

  RecordingSlot recording;

  // Sends a caller's request, and counts it until the actor calls NoteRouted.
  void Route(PlacementMessage message) {
    ++unrouted_;
    actor.Send(std::move(message));
  }
  void NoteRouted() { --unrouted_; }

  // While both are false, a request that bypasses the actor overtakes no other.
  bool is_routing() const { return unrouted_ != 0; }
  bool has_waiters() const { return has_waiters_; }

  // The actor sets this before it reads the loads for its waiting requests, so
  // that no NoteRoom is missed.
  void SetWaiters(bool any) {
    has_waiters_ = any;
    wants_wake_ = any;
  }
  // Wakes the actor if requests wait for room. Repeated calls send one message.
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
