#ifndef BERTH_REASON_H_
#define BERTH_REASON_H_

#include <cstdint>

#include "absl/status/status.h"

namespace berth {

// What a failed request's status code does not say. It can gain values, so give
// a switch on it a default.
enum class Reason : uint8_t {
  // The status is none of these.
  kNone,
  // A queue is at its limit. There is room once earlier requests are answered.
  kQueueFull,
  // The device takes no new allocations.
  kDraining,
  // The device's work has stopped moving.
  kStalled,
  // It is too large for the devices that it allows, or for its quota, or no
  // device meets its hints. Neither a wait nor a free would help.
  kNeverFits,
  // The reply came at a deadline or a shutdown, before the device had finished.
  // The device may still read and write the request's buffers. Later requests
  // stay in order behind it; before you touch them yourself, wait for
  // Device::Synchronize.
  kStillRunning,
};

// Thread-safe.
Reason ReasonOf(const absl::Status& status);

}  // namespace berth

#endif  // BERTH_REASON_H_
