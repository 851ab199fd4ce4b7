#ifndef BERTH_ACTORS_SPILL_PENDING_HOLD_H_
#define BERTH_ACTORS_SPILL_PENDING_HOLD_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "actors/spill/page_hold.h"
#include "actors/spill/spill_context.h"
#include "core/clock.h"
#include "messages/spill_messages.h"

namespace berth::internal {

// The spill actor's record of an unanswered HoldRequest. The request first
// waits in the HoldQueue. Once its hold is taken, the actor brings its pages
// in.
struct PendingHold {
  // The request's share of one device.
  struct Part {
    int device = 0;
    std::span<const BufferRange> pages = {};
    // While the hold is taken: the ranges that are not known to be resident.
    std::span<const BufferRange> missing = {};
    // The pool's last_drop(), and the number of the reclaim job, to wait for.
    uint64_t last_drop = 0;
    uint64_t reclaim = 0;
  };

  PendingHold(std::shared_ptr<HoldRequest> its_request, Instant now);

  PageHold& hold() const { return *request->hold; }

  // The error that ends the request now, whatever the room, or OK.
  absl::Status WhyGiveUp(const SpillContext& context, Instant now) const;
  // Answers the request: with its hold if `status` is OK, and otherwise after
  // releasing that.
  void Answer(const SpillContext& context, const absl::Status& status,
              Instant now) const;

  const std::shared_ptr<HoldRequest> request;
  const Instant arrived;
  absl::InlinedVector<Part, 1> parts;
  // While the hold is taken: how many parts do not have their pages yet.
  size_t parts_left = 0;

  // The remaining members record what has been tried, to find more room.
  bool reads_drops = true;
  bool reclaimed = false;
  Instant notified_at = Instant::min();
  // True while Options::on_pressure runs for a request that does not wait.
  std::shared_ptr<std::atomic<bool>> notifying;
  // Why a hold that was taken did not get its pages, and when to try again.
  absl::Status setback;
  Instant retry_at = kAtOnce;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_PENDING_HOLD_H_
