#ifndef BERTH_ACTORS_SPILL_HOLD_QUEUE_H_
#define BERTH_ACTORS_SPILL_HOLD_QUEUE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/status/status.h"
#include "actors/pressure_notifier.h"
#include "actors/spill/hold_arbiter.h"
#include "actors/spill/pending_hold.h"
#include "actors/spill/spill_context.h"
#include "core/clock.h"

namespace berth::internal {

// The requests for holds that have not been taken yet. They hold nothing while
// they are here. Before one is refused, the queue waits for buffers that have
// been dropped, has the pools reclaim unused memory, and calls
// Options::on_pressure, as placement does for an allocation. Not thread-safe;
// has no thread or clock.
class HoldQueue {
 public:
  using Entry = std::shared_ptr<PendingHold>;

  // Other processes and arenas do not announce that they have freed memory, so
  // waiting requests are tried again this often.
  static constexpr std::chrono::milliseconds kTick{50};

  // Both arguments must outlive the queue.
  HoldQueue(const SpillContext& context, PressureNotifier& pressure)
      : context_(context),
        pressure_(pressure),
        devices_(context.devices.size()) {}

  void Add(Entry entry);
  // Adds a request whose hold has been released, because `why` kept it from
  // getting its pages. Refuses it instead, unless more room could help.
  void AddAgain(Entry entry, const absl::Status& why, Instant now);
  // Has the next Advance look at a request that has been cancelled.
  void Recheck(const HoldRequest& request) {
    unchecked_.push_back(request.rank());
  }
  // For shutdown: from now on, no request waits for the application.
  void EndWaits();

  // Refuses the requests that cannot be served, and takes the holds of those
  // that can be now. Returns the latter, which leave the queue.
  std::vector<Entry> Advance(Instant now);

  bool empty() const { return entries_.empty(); }
  // The first deadline after `now`.
  Instant NextDeadline(Instant now) const;

  // Why spilling cannot make more room on `device`, for an error message.
  absl::Status NoRoom(const PendingHold& entry, HoldArbiter::Verdict verdict,
                      int device) const;

 private:
  using Rank = HoldRequest::Rank;

  struct Device {
    absl::btree_set<Rank> waiting;
    // Reclaim jobs are numbered from 1, and run one at a time.
    uint64_t reclaims_wanted = 0;
    uint64_t reclaims_started = 0;
    std::atomic<uint64_t> reclaims_ended = 0;
  };

  // Returns whether it took the hold.
  bool Try(const Entry& entry, Instant now);
  bool IsBehindSpill(const PendingHold& entry, Instant now,
                     const SpillHandle::Lock& lock) const;
  bool MayWait(const PendingHold& entry, const HoldArbiter::Decision& decision,
               Instant now) const;
  // Whether memory that the request has asked for may still be freed.
  bool AwaitsMoreRoom(PendingHold& entry) const;
  // Starts the next way to find room. Returns false if none is left.
  bool SeekRoom(PendingHold& entry, const HoldArbiter::Decision& decision,
                bool waits, Instant now);
  void StartReclaims(Instant now);
  void Refuse(const Entry& entry, const absl::Status& why, Instant now);
  void Remove(const PendingHold& entry);

  const SpillContext& context_;
  PressureNotifier& pressure_;
  absl::btree_map<Rank, Entry> entries_;
  // A deque, because a Device cannot be moved.
  std::deque<Device> devices_;
  absl::btree_set<std::pair<Instant, Rank>> deadlines_;
  // Requests to try in the next Advance, however far back they are.
  std::vector<Rank> unchecked_;
  Instant next_tick_;
  bool waits_ended_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_HOLD_QUEUE_H_
