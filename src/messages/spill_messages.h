// The messages for the actor that moves spillable buffers' pages.

#ifndef BERTH_MESSAGES_SPILL_MESSAGES_H_
#define BERTH_MESSAGES_SPILL_MESSAGES_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/admission_limiter.h"
#include "core/clock.h"
#include "core/extent.h"
#include "memory/spill/spillable_buffer.h"
#include "messages/pool_messages.h"

namespace berth::internal {

class PageHold;
class SpillableCopy;
struct PageMove;

// Some device addresses of a spillable buffer.
struct BufferRange {
  SpillableBuffer* buffer;
  Extent range;
};

// A request to make a PageHold's pages resident, or to make its room.
struct HoldRequest {
  // Queue order, lowest first: by priority, then by arrival.
  using Rank = std::pair<int64_t, uint64_t>;

  static absl::Status CancelledError() {
    return absl::CancelledError("the wait for resident pages was cancelled");
  }

  Rank rank() const { return {-int64_t{priority}, number}; }

  std::shared_ptr<PageHold> hold;
  int priority = 0;
  // When to stop waiting for memory. By default the request does not wait.
  Instant deadline = kAtOnce;
  bool may_notify = false;
  // From SpillHandle::NextNumber.
  uint64_t number = 0;
  // From SpillHandle::moves. The actor releases it after `done`.
  AdmissionLimiter::Permit permit;
  // Set before sending message::WithdrawHold.
  std::atomic<bool> cancelled = false;
  // Called once, on the actor, with `hold` or the reason for not taking it.
  absl::AnyInvocable<void(absl::StatusOr<std::shared_ptr<PageHold>>)> done;
};

// One device's part of a Spill or Discard, whose earlier copies have ended.
struct SpillRequest {
  int device = 0;
  // Not rounded to pages. The sender keeps the buffers allocated.
  std::vector<BufferRange> ranges;
  bool discard = false;
  uint64_t number = 0;
  // Set before sending message::WithdrawSpill.
  std::atomic<bool> cancelled = false;
  // Called once, on the actor.
  absl::AnyInvocable<void(absl::Status)> done;
};

namespace message {

struct TakeHold {
  std::shared_ptr<HoldRequest> request;
};

struct WithdrawHold {
  std::shared_ptr<HoldRequest> request;
};

struct SpillPages {
  std::shared_ptr<SpillRequest> request;
};

struct WithdrawSpill {
  std::shared_ptr<SpillRequest> request;
};

// A copy has come to a page that is moving, or that has no memory to write to.
struct AwaitPage {
  std::shared_ptr<SpillableCopy> copy;
};

struct MoveEnded {
  std::shared_ptr<PageMove> move;
};

}  // namespace message

using SpillMessage =
    std::variant<message::MoveEnded, message::Wake, message::TakeHold,
                 message::AwaitPage, message::SpillPages, message::WithdrawHold,
                 message::WithdrawSpill, message::EndWaits>;

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_SPILL_MESSAGES_H_
