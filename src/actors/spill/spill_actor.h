#ifndef BERTH_ACTORS_SPILL_SPILL_ACTOR_H_
#define BERTH_ACTORS_SPILL_SPILL_ACTOR_H_

#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "actors/pressure_notifier.h"
#include "actors/spill/hold_queue.h"
#include "actors/spill/page_mover.h"
#include "actors/spill/spill_context.h"
#include "actors/spill/spill_queue.h"
#include "core/clock.h"
#include "messages/spill_messages.h"

namespace berth::internal {

// The handlers of the actor that starts every move of a service's spillable
// pages. For each hold that has been taken, it brings the absent pages in, and
// spills others as far as the device lacks room. It never calls the driver, so
// one device cannot hold up another. Not thread-safe; has no thread or clock.
class SpillActor {
 public:
  // Both arguments must outlive this object.
  SpillActor(const SpillContext& context, PressureNotifier& pressure);

  void OnStart() {}

  void Handle(const message::MoveEnded& message, Instant now);
  void Handle(message::Wake /*message*/, Instant /*now*/) {}
  void Handle(message::TakeHold message, Instant now);
  void Handle(const message::WithdrawHold& message, Instant now);
  void Handle(message::SpillPages message, Instant now);
  void Handle(const message::WithdrawSpill& message, Instant now);
  void Handle(message::AwaitPage message, Instant now);
  void Handle(message::EndWaits message, Instant now);

  // Starts the moves that can start now. Returns when to call Advance again.
  Instant Advance(Instant now);

 private:
  using Entry = HoldQueue::Entry;

  struct Device {
    SpillQueue spills;
    // The taken holds that lack pages or room here, oldest first.
    std::list<Entry> holds = {};
  };

  struct WaitingCopy {
    std::shared_ptr<SpillableCopy> copy;
    Instant since;
  };

  void Serve(const Entry& entry, Instant now);
  // Returns whether the hold has all that it needs on the part's device.
  bool IsComplete(const PendingHold& entry, PendingHold::Part& part) const;
  void MoveIn(int device, Instant now);
  // Returns false if the device lacks room or may start no more moves.
  bool MoveIn(const PendingHold::Part& part);
  void MoveOut(int device, Instant now);
  void PinHostCopies(int device);

  // Releases the taken holds on `device` for which `why_not` gives an error.
  // They go back to the HoldQueue if that error is a lack of memory.
  void ReleaseHolds(
      int device, Instant now,
      absl::FunctionRef<absl::Status(const PendingHold&)> why_not);

  void Resume(WaitingCopy waiting, Instant now);
  // Gives absent pages memory for a copy to write to: on the device if that has
  // room, and otherwise on the host. Returns false if the copy must wait for a
  // move, and true if a hold will resume it.
  bool FindMemory(const std::shared_ptr<SpillableCopy>& copy,
                  const BufferRange& pages);

  const SpillContext& context_;
  PageMover mover_{context_};
  HoldQueue queue_;
  std::deque<Device> devices_;
  // The copies that wait for a move of each buffer.
  absl::flat_hash_map<const SpillTable::Buffer*, std::vector<WaitingCopy>>
      copies_;
  // Whether a hold has been cancelled since the last check of the taken ones.
  bool any_cancelled_ = false;
  Instant next_check_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_SPILL_ACTOR_H_
