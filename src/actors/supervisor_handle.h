#ifndef BERTH_ACTORS_SUPERVISOR_HANDLE_H_
#define BERTH_ACTORS_SUPERVISOR_HANDLE_H_

#include <atomic>

#include "actors/deadlines.h"
#include "actors/subscriber.h"
#include "core/weak_list.h"
#include "messages/actor_ref.h"
#include "messages/supervisor_messages.h"

namespace berth::internal {

// The mailbox and shared state of the device health monitor. Thread-safe.
class SupervisorHandle {
 public:
  ActorRef<SupervisorMessage> actor;
  Deadlines deadlines;
  WeakList<Subscriber> subscribers;

  // Reports that a device is active. The supervisor sleeps while none is.
  void NoteActivity() {
    if (active_.load()) return;
    active_ = true;
    if (asleep_.exchange(false)) actor.Send(message::Wake{});
  }
  // For the supervisor: whether any device was active since the last call.
  bool TakeActivity() { return active_.exchange(false); }
  // Whether the supervisor may sleep. If so, the next NoteActivity wakes it.
  bool TrySleep() {
    asleep_ = true;
    return !active_.load() || !asleep_.exchange(false);
  }

  // Asks for a fault check of every device. Repeated calls send one message.
  void RequestProbe() {
    if (!probe_requested_.exchange(true)) actor.Send(message::Probe{});
  }
  void NoteProbed() { probe_requested_ = false; }

  // Set when a shutdown has stopped waiting for unfinished requests.
  std::atomic<bool> abandoned = false;

 private:
  alignas(64) std::atomic<bool> active_ = false;
  std::atomic<bool> asleep_ = true;
  std::atomic<bool> probe_requested_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SUPERVISOR_HANDLE_H_
