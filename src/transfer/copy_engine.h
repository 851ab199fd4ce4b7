#ifndef BERTH_TRANSFER_COPY_ENGINE_H_
#define BERTH_TRANSFER_COPY_ENGINE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "core/clock.h"
#include "core/worker_pool.h"
#include "transfer/lane_set.h"
#include "transfer/stager.h"
#include "transfer/step_graph.h"
#include "transfer/transfer.h"
#include "transfer/watchlist.h"

namespace berth::internal {

// What the requests of a failed device are told.
absl::Status DeviceFailed(int device, const absl::Status& cause);

// Carries out one device's share of transfers, from admission to reply. It has
// no thread or clock: its actor calls Poll, and no call waits for the device.
// Not thread-safe.
class CopyEngine {
 public:
  struct Setup {
    int device = 0;
    // The processor of each of the service's devices.
    std::vector<std::shared_ptr<Processor>> processors = {};
    size_t staging_threads = 1;
    EngineMeters* meters = nullptr;
    // For copying and freeing pageable memory.
    TaskRunner* staging = nullptr;
    // One thread, for letting go of the application's owners.
    TaskRunner* releaser = nullptr;
    // From any thread: has Poll called soon.
    std::function<void()> wake = {};
    // From any thread: has OnSignal called on the engine of that leg's device.
    std::function<void(RefPtr<Transfer>, uint32_t leg, News)> signal = {};
    // Told once, before any reply says so, that the device has failed, and why.
    std::function<void(const absl::Status&)> failed = {};
    // The same for other hardware, on which this device has a stream.
    LaneSet::FailedAbroad failed_abroad = {};
    // Told of a fatal error that may be some other device's.
    std::function<void()> suspect = {};
    // Keeps a transfer's buffers until its `after` has passed, although the
    // transfer itself is about to fail.
    std::function<void(Transfer&)> keep_buffers = nullptr;
  };

  // It is given OK, or the reason for which the wait was abandoned.
  using BarrierDone = absl::AnyInvocable<void(const absl::Status&)>;

  // Pins memory, and so blocks.
  static absl::StatusOr<std::unique_ptr<CopyEngine>> Create(Setup setup);

  explicit CopyEngine(Setup setup);
  ~CopyEngine();

  // These only take note. The work happens in Poll.
  void Admit(RefPtr<Transfer> transfer);
  void OnSignal(Transfer& transfer, uint32_t leg, News news);
  void Cancel(Transfer& transfer);
  // Calls `done` after the replies to all transfers with an earlier ticket.
  void AfterTicket(uint64_t ticket, BarrierDone done);
  // Fails all that has not started, and all that comes later.
  void Fail(const absl::Status& why);
  // The same, for a shutdown. What has started gets an early reply, as if its
  // deadline had come.
  void Abandon(const absl::Status& why, Instant now);

  // Retires and submits what it can. Returns whether anything moved.
  bool Poll(Instant now);
  // Looks at every stream of the application's that a copy waits for.
  void CheckApplication();

  // The streams in which this device's unfinished part of an admitted transfer
  // is. Unset while any of that is in none.
  std::optional<std::vector<StreamView>> StreamsOf(
      const Transfer& transfer) const;

  // Whether something can happen that only polling will notice.
  bool needs_polling() const { return !lanes_.idle() || !held_up_.empty(); }
  // Whether Poll has streams of the application's left to look at now.
  bool is_mid_poll() const { return held_up_.is_mid_round(); }
  bool waits_for_application() const { return !held_up_.empty(); }
  Instant next_alarm() const {
    return alarms_.empty() ? kNever : alarms_.begin()->first.first;
  }
  uint64_t bytes_in_flight() const { return bytes_in_flight_; }
  uint32_t active_streams() const { return lanes_.active_streams(); }
  // Since when it has waited for the hardware to finish anything.
  Instant waiting_since() const { return lanes_.waiting_since(); }
  WaitsAbroad::List waits_abroad() const { return lanes_.waits_abroad(); }

 private:
  struct Barrier {
    uint64_t ticket;
    BarrierDone done;
  };

  // From a leg to a running step.
  void AddStep(Share& share, Leg& leg);
  void ChooseLane(Step& step);
  Lane* LaneFromSource(const Step& step, Direction direction);
  void Start(Step& step);

  // Waiting for the application.
  bool CheckFence(Transfer& transfer);
  void StopWaitingForApplication(Share& share);
  void OnHeldUp(Step& step, bool held_up) const;

  // Ending early.
  void Stop(Share& share, const absl::Status& why);
  void Drop(Step& step, const absl::Status& why);
  void RingAlarms(Instant now);
  void SetAlarm(Share& share, Instant when);

  // Ending.
  void Settle();
  void EndStep(Step& step);
  void EndLeg(Share& share, Leg& leg);
  bool TryReleaseElsewhere(Hold& hold) const;
  void ConcludeOnReleaser(RefPtr<Transfer> transfer, Leg& leg);
  void Conclude(Transfer& transfer, Leg& leg) const;
  void Tell(Transfer& transfer, const Leg& leader, News news) const;
  void PassBarriers();

  const Setup setup_;
  LaneSet lanes_;
  std::optional<Stager> stager_;
  StepGraph graph_;
  Progress progress_;

  // With open legs, in order of arrival.
  IntrusiveList<Share> shares_;
  Watchlist<RefPtr<Transfer>> held_up_;
  // By time, and then by Share::serial.
  absl::btree_map<std::pair<Instant, uint64_t>, Share*> alarms_;
  uint64_t last_serial_ = 0;
  std::deque<Barrier> barriers_;
  // Legs that the releaser has yet to conclude.
  std::atomic<size_t> with_releaser_ = 0;
  uint64_t bytes_in_flight_ = 0;
  // As of the last Poll.
  Instant now_;
  // DataLoss, once the device has failed.
  absl::Status failure_;
  absl::Status abandoned_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_COPY_ENGINE_H_
