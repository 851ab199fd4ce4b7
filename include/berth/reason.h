#ifndef BERTH_REASON_H_
#define BERTH_REASON_H_

#include <cstdint>

#include "absl/status/status.h"

namespace berth {

// Why a request was Unavailable.
enum class Reason : uint8_t {
  // The status is not one of Berth's Unavailable ones.
  kNone,
  // A queue is at its limit. There is room once earlier requests are answered.
  kQueueFull,
  // The device takes no new allocations.
  kDraining,
  // The device's work has stopped moving.
  kStalled,
};

Reason ReasonOf(const absl::Status& status);

}  // namespace berth

#endif  // BERTH_REASON_H_
