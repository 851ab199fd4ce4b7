#ifndef BERTH_REASON_H_
#define BERTH_REASON_H_

#include <cstdint>

#include "absl/status/status.h"

namespace berth {

// Why a request failed, in more detail than its status code. Later releases may
// add values, so give a switch on this enum a default.
enum class Reason : uint8_t {
  // None of the reasons below applies.
  kNone,
  // A queue is at its limit. There is room once earlier requests are answered.
  kQueueFull,
  // The device is being drained, so it accepts no new allocations.
  kDraining,
  // The device has made no progress for Options::stall_timeout.
  kStalled,
  // The allocation is larger than every allowed device or than its tenant's
  // quota, or no device meets its hints. Waiting or freeing memory cannot help.
  kNeverFits,
  // The reply came at a deadline or a shutdown, before the device had finished,
  // so the device may still read and write the request's buffers. Later
  // requests stay ordered after that work; before you access the buffers
  // yourself, wait for Device::Synchronize. Memory from HostBuf::Borrow is the
  // exception: it is never touched after the reply.
  kStillRunning,
};

// Returns the reason that Berth attached to `status`, or kNone. Thread-safe.
Reason ReasonOf(const absl::Status& status);

}  // namespace berth

#endif  // BERTH_REASON_H_
