#ifndef BERTH_MESSAGES_ACTOR_REF_H_
#define BERTH_MESSAGES_ACTOR_REF_H_

#include <utility>

#include "absl/functional/any_invocable.h"
#include "core/admission_limiter.h"

namespace berth::internal {

// Sends an actor one of the messages in the variant `Message`. Unlike a CAF
// handle, an ActorRef may outlive the actor system, as buffers do, and needs no
// CAF headers. Thread-safe once connected.
template <typename Message>
class ActorRef {
 public:
  using Deliver = absl::AnyInvocable<void(Message&&) const>;

  void Connect(Deliver deliver) { deliver_ = std::move(deliver); }

  // Returns true if the actor will handle the message, false if it has stopped.
  bool Send(Message message) {
    const AdmissionLimiter::Permit sending = senders_.Enter();
    if (!sending || !deliver_) return false;
    deliver_(std::move(message));
    return true;
  }

  // Waits for the sends in progress, and makes all later ones return false.
  void Close() {
    senders_.Close();
    senders_.Drain();
    deliver_ = nullptr;
  }

 private:
  AdmissionLimiter senders_;
  Deliver deliver_;
};

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_ACTOR_REF_H_
