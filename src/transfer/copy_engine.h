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
#include "transfer/dependency_graph.h"
#include "transfer/poll_list.h"
#include "transfer/stager.h"
#include "transfer/stream_set.h"
#include "transfer/transfer.h"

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
    EngineCounters* counters = nullptr;
    // For copying and freeing pageable memory.
    TaskRunner* staging = nullptr;
    // One thread, for letting go of the application's owners.
    TaskRunner* releaser = nullptr;
    // From any thread: has Poll called soon.
    std::function<void()> wake = {};
    // From any thread: has OnSignal called on the engine of that op's device.
    std::function<void(RefPtr<Transfer>, uint32_t op, OpState)> signal = {};
    // Told once, before any reply says so, that the device has failed, and why.
    std::function<void(const absl::Status&)> failed = {};
    // The same for other hardware, on which this device has a stream.
    StreamSet::PeerFailed peer_failed = {};
    // Told of a fatal error that may be some other device's.
    std::function<void()> request_probe = {};
    // Keeps a transfer's buffers until its `after` has passed, although the
    // transfer itself is about to fail.
    std::function<void(Transfer&)> keep_buffers = nullptr;
  };

  // It is given OK, or the reason for which the wait was abandoned.
  using SyncDone = absl::AnyInvocable<void(const absl::Status&)>;

  // Pins memory, and so blocks.
  static absl::StatusOr<std::unique_ptr<CopyEngine>> Create(Setup setup);

  explicit CopyEngine(Setup setup);
  ~CopyEngine();

  // These only take note. The work happens in Poll.
  void Admit(RefPtr<Transfer> transfer);
  void OnSignal(Transfer& transfer, uint32_t op, OpState state);
  void Cancel(Transfer& transfer);
  // Calls `done` after the replies to all transfers with an earlier ticket.
  void AfterTicket(uint64_t ticket, SyncDone done);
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
  bool needs_polling() const { return !streams_.idle() || !blocked_.empty(); }
  // Whether Poll has streams of the application's left to look at now.
  bool is_mid_poll() const { return blocked_.is_mid_round(); }
  bool waits_for_application() const { return !blocked_.empty(); }
  Instant next_alarm() const {
    return alarms_.empty() ? kNever : alarms_.begin()->first.first;
  }
  uint64_t bytes_in_flight() const { return bytes_in_flight_; }
  uint32_t active_streams() const { return streams_.active_streams(); }
  // Since when it has waited for the hardware to finish anything.
  Instant waiting_since() const { return streams_.waiting_since(); }
  PeerWaits::List peer_waits() const { return streams_.peer_waits(); }

 private:
  struct SyncPoint {
    uint64_t ticket;
    SyncDone done;
  };

  // From an op to a running node.
  void AddNode(DevicePart& part, CopyOp& op);
  void ChooseBatcher(OpNode& node);
  StreamBatcher* BatcherFromSource(const OpNode& node, Direction direction);
  void Start(OpNode& node);

  // Waiting for the application.
  bool CheckFence(Transfer& transfer);
  void StopWaitingForApplication(DevicePart& part);
  void OnBlockedChanged(OpNode& node, bool blocked) const;

  // Ending early.
  void Stop(DevicePart& part, const absl::Status& why);
  void Drop(OpNode& node, const absl::Status& why);
  void ExpireDeadlines(Instant now);
  void SetAlarm(DevicePart& part, Instant when);

  // Ending.
  void ProcessProgress();
  void EndNode(OpNode& node);
  void EndOp(DevicePart& part, CopyOp& op);
  bool TryReleaseElsewhere(Hold& hold) const;
  void FinishOpOnReleaser(RefPtr<Transfer> transfer, CopyOp& op);
  void FinishOp(Transfer& transfer, CopyOp& op) const;
  void SendSignals(Transfer& transfer, const CopyOp& predecessor,
                   OpState state) const;
  void CompleteSyncPoints();

  const Setup setup_;
  StreamSet streams_;
  std::optional<Stager> stager_;
  DependencyGraph graph_;
  Progress progress_;

  // With open ops, in order of arrival.
  IntrusiveList<DevicePart> parts_;
  PollList<RefPtr<Transfer>> blocked_;
  // By time, and then by DevicePart::serial.
  absl::btree_map<std::pair<Instant, uint64_t>, DevicePart*> alarms_;
  uint64_t last_serial_ = 0;
  std::deque<SyncPoint> sync_points_;
  // Ops that the releaser has yet to conclude.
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
