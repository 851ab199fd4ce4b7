#include "core/error_counters.h"

#include <algorithm>
#include <chrono>
#include <string_view>

#include "berth/reason.h"
#include "core/clock.h"

namespace berth::internal {
namespace {

std::string_view NameOf(const absl::Status& why) {
  using Code = absl::StatusCode;
  switch (why.code()) {
    case Code::kResourceExhausted:
      return "no_memory";
    case Code::kDeadlineExceeded:
      return "deadline";
    case Code::kCancelled:
      return "cancelled";
    case Code::kDataLoss:
      return "device_failed";
    case Code::kInvalidArgument:
    case Code::kOutOfRange:
      return "invalid";
    case Code::kFailedPrecondition:
      return "shut_down";
    case Code::kUnimplemented:
      return "unimplemented";
    default:
      break;
  }
  switch (ReasonOf(why)) {
    case Reason::kQueueFull:
      return "queue_full";
    case Reason::kDraining:
      return "draining";
    case Reason::kStalled:
      return "stalled";
    default:
      return "other";
  }
}

}  // namespace

void ErrorCounters::Add(const absl::Status& why) {
  ++counts_[std::find(kReasons.begin(), kReasons.end(), NameOf(why)) -
            kReasons.begin()];
}

// Logging is rate-limited, as a stalled device can fail millions of requests.
bool ErrorCounters::AddUnread() {
  constexpr uint64_t kMostLoggedPerSecond = 32;
  ++unread_;
  const int64_t second =
      Clock::now().time_since_epoch() / std::chrono::seconds(1);
  if (second_.exchange(second) != second) unread_in_second_ = 0;
  return ++unread_in_second_ <= kMostLoggedPerSecond;
}

}  // namespace berth::internal
