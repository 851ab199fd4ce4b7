#ifndef BERTH_ACTORS_SPILL_SPILL_HANDLE_H_
#define BERTH_ACTORS_SPILL_SPILL_HANDLE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "actors/placement_handle.h"
#include "actors/spill/hold_arbiter.h"
#include "berth/options.h"
#include "berth/stats.h"
#include "core/admission_limiter.h"
#include "core/counters.h"
#include "core/spin.h"
#include "memory/spill/spill_table.h"
#include "memory/spill/spillable_buffer.h"
#include "messages/actor_ref.h"
#include "messages/spill_messages.h"

namespace berth::internal {

// The state of spilling that the spill actor shares with other threads. Buffers
// and residencies refer to it, so it can outlive the service. Thread-safe.
class SpillHandle {
 public:
  // Gives access to the table and the arbiter while it lives. The lock is
  // shared by all devices, so hold it briefly, and never drop a buffer's handle
  // or a PageHold under it.
  class Lock {
   public:
    explicit Lock(SpillHandle& handle)
        : table(handle.table_),
          arbiter(handle.arbiter_),
          holder_(handle.mutex_) {}

    SpillTable& table;
    HoldArbiter& arbiter;

   private:
    const SpinLockHolder holder_;
  };

  // One device's totals, which only the spill actor adds to.
  struct Counters {
    Counter moves_out;
    Counter moves_in;
    Counter copied_out_bytes;
    Counter copied_in_bytes;
    Latencies waits;
  };

  SpillHandle(int devices, const Options& options, uint64_t max_host_bytes,
              std::shared_ptr<PlacementHandle> placement)
      : immediate(options.max_queued_requests),
        waiting(options.max_waiting_requests),
        placement_(std::move(placement)),
        counters_(devices),
        table_(devices, max_host_bytes),
        arbiter_(table_, devices) {}

  uint64_t NextNumber() { return ++last_number_; }
  uint64_t max_host_bytes() const { return table_.max_host_bytes(); }
  const SpillTable::Load& load(int device) const { return table_.load(device); }
  Counters& counters(int device) { return counters_[device]; }
  SpillStats ReadStats(int device);

  void Send(std::shared_ptr<HoldRequest> request) {
    request->permit = moves.Enter();
    actor.Send(message::TakeHold{std::move(request)});
  }
  // Cancels `request`, whether or not it has been sent yet.
  void Withdraw(std::shared_ptr<HoldRequest> request) {
    request->cancelled = true;
    actor.Send(message::WithdrawHold{std::move(request)});
  }

  // Call while request `number`, which reads or writes `ranges`, waits for a
  // Residency. Fails each MakeResident behind it whose `wait` has ended.
  void ExpireWaitsBehind(uint64_t number, std::span<const BufferRange> ranges,
                         bool written, Instant now);

  // Fills in the spillable and spilled bytes of `live`.
  void Describe(const SpillableBuffer& buffer, LiveBuffer& live);
  // Says how much of `device` residencies and launches hold, and in whose
  // buffers. Empty if they hold nothing.
  std::string DescribeHolds(int device, bool with_names = true);

  // The actor asks to be woken, once, by the next NoteChange. It calls this
  // before it reads the state, so that it misses no change.
  void WakeOnChange(bool wanted) { wants_wake_ = wanted; }
  // Call after releasing pages or ending a request, without the lock.
  void NoteChange() {
    if (wants_wake_ && wants_wake_.exchange(false)) actor.Send(message::Wake{});
  }
  // NoteChange, for a change that may let a waiting allocation spill.
  void NoteMoreSpillable() {
    NoteChange();
    placement_->NoteRoom();
  }

  ActorRef<SpillMessage> actor;
  // Limits on unanswered MakeResident, Spill and Discard requests: ones that
  // never wait for memory, and ones that may.
  AdmissionLimiter immediate;
  AdmissionLimiter waiting;
  // Counts the moves in flight, and the holds and jobs that can lead to more,
  // so that shutdown can wait for them.
  AdmissionLimiter moves;
  // Held while one of those requests takes its number and is sent to its
  // devices, so that the numbers and the devices agree on the order.
  std::mutex order_mutex;

 private:
  const std::shared_ptr<PlacementHandle> placement_;
  std::deque<Counters> counters_;
  std::atomic<uint64_t> last_number_ = 0;
  std::atomic<bool> wants_wake_ = false;

  alignas(64) SpinLock mutex_;
  // Used through a Lock, except for constants and the published load.
  SpillTable table_;
  HoldArbiter arbiter_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_SPILL_HANDLE_H_
