#ifndef BERTH_MESSAGES_SUPERVISOR_MESSAGES_H_
#define BERTH_MESSAGES_SUPERVISOR_MESSAGES_H_

#include <variant>

#include "core/clock.h"
#include "messages/device_messages.h"

namespace berth::internal {

namespace message {

// The service is shutting down, and should have finished by `deadline`.
struct StopBy {
  Instant deadline;
};

}  // namespace message

using SupervisorMessage = std::variant<message::Wake, message::Probe,
                                       message::Failed, message::StopBy>;

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_SUPERVISOR_MESSAGES_H_
