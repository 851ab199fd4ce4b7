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

// The error for requests to a failed device.
absl::Status DeviceFailed(int device, const absl::Status& cause);

// Runs one device's part of each transfer, from admission to reply. The engine
// has no thread or clock: the device's actor calls Poll, and no call waits for
// the device. Not thread-safe.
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
    // Workers that read, write and close files.
    TaskRunner* files = nullptr;
    // One thread for dropping Owners, whose deleters are application code.
    TaskRunner* releaser = nullptr;
    // Makes the actor call Poll soon. Thread-safe.
    std::function<void()> wake = {};
    // Makes the engine that runs op number `op` call OnSignal. Thread-safe.
    std::function<void(RefPtr<Transfer>, uint32_t op, OpState)> signal = {};
    // Called once when the device fails, before any reply reports the failure.
    std::function<void(const absl::Status&)> failed = {};
    // Called when a stream that this engine has on a peer GPU fails.
    StreamSet::PeerFailed peer_failed = {};
    // Asks for a check of all devices, after a fatal error of unknown origin.
    std::function<void()> request_probe = {};
    // Holds the buffers of a transfer that is about to fail, until the
    // transfer's `after` fence has completed.
    std::function<void(Transfer&)> keep_buffers = nullptr;
    // Runs op number `op`, of kind kSpillable, and then signals kCopied to it.
    std::function<void(RefPtr<Transfer>, uint32_t op)> copy_spillable = nullptr;
  };

  // A Synchronize callback. Receives OK, or the status passed to Abandon.
  using SyncDone = absl::AnyInvocable<void(const absl::Status&)>;

  // Blocks the calling thread, because creating an engine pins host memory.
  static absl::StatusOr<std::unique_ptr<CopyEngine>> Create(Setup setup);

  explicit CopyEngine(Setup setup);
  ~CopyEngine();

  // These three methods only update the engine's state. Poll submits the work.
  void Admit(RefPtr<Transfer> transfer);
  void OnSignal(Transfer& transfer, uint32_t op, OpState state);
  void Cancel(Transfer& transfer);
  // Calls `done` once all transfers admitted before `ticket` have replied.
  void AddSyncPoint(uint64_t ticket, SyncDone done);
  // Marks the device as failed: fails all unsubmitted work and all later work.
  void Fail(const absl::Status& why);
  // Fail, for a Transfer::Answer that runs inside Poll. No op that has not
  // started yet will copy anything.
  void FailAfterThisPoll(const absl::Status& why);
  // For a shutdown: fails all unsubmitted and later work. Submitted work gets
  // an early reply, as if its deadline had passed.
  void Abandon(const absl::Status& why, Instant now);

  // Retires finished batches and submits new ones. True if there was progress.
  bool Poll(Instant now);
  // Polls every application stream that a copy waits for.
  void PollApplicationStreams();

  // The streams that hold this device's unfinished ops of `transfer`. Returns
  // nullopt unless every such op is fully submitted to a stream.
  std::optional<std::vector<StreamView>> StreamsOf(
      const Transfer& transfer) const;

  // Whether the engine awaits a stream or fence, which only Poll can check.
  bool needs_polling() const {
    return !streams_.idle() || !fence_waits_.empty();
  }
  // Whether Poll has more application streams to check before the actor sleeps.
  bool is_mid_poll() const { return fence_waits_.is_mid_round(); }
  bool waits_for_application() const { return !fence_waits_.empty(); }
  Instant next_alarm() const {
    return alarms_.empty() ? kNever : alarms_.begin()->first.first;
  }
  uint64_t bytes_in_flight() const { return bytes_in_flight_; }
  uint32_t active_streams() const { return streams_.active_streams(); }
  // When the engine began waiting for its oldest batch in flight, or kNever.
  Instant waiting_since() const { return streams_.waiting_since(); }
  PeerWaits::List peer_waits() const { return streams_.peer_waits(); }

 private:
  struct SyncPoint {
    uint64_t ticket;
    SyncDone done;
  };

  // Starting an op.
  void AddNode(DevicePart& part, CopyOp& op);
  void ChooseBatcher(OpNode& node);
  StreamBatcher* BatcherFromSource(const OpNode& node, Direction direction);
  void Start(OpNode& node);
  void StartWithoutStream(OpNode& node);

  // Waiting for the application's streams.
  bool CheckFence(Transfer& transfer);
  void StopWaitingForApplication(DevicePart& part);
  void OnBlockedChanged(OpNode& node, bool blocked) const;

  // Cancellation and deadlines.
  void Stop(DevicePart& part, const absl::Status& why);
  void Drop(OpNode& node, const absl::Status& why);
  void ExpireDeadlines(Instant now);
  void ForgetStagedHostMemory(Transfer& transfer);
  void SetAlarm(DevicePart& part, Instant when);

  // Completion.
  void ProcessProgress();
  void EndNode(OpNode& node);
  void EndOp(DevicePart& part, CopyOp& op);
  bool TryReleaseOnWorker(Hold& hold) const;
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

  // The parts with unfinished ops, in order of arrival.
  IntrusiveList<DevicePart> parts_;
  PollList<RefPtr<Transfer>> fence_waits_;
  // Pending deadline checks, sorted by time and then by DevicePart::serial.
  absl::btree_map<std::pair<Instant, uint64_t>, DevicePart*> alarms_;
  uint64_t last_serial_ = 0;
  std::deque<SyncPoint> sync_points_;
  // The number of ops that the releaser thread has yet to finish.
  std::atomic<size_t> ops_on_releaser_ = 0;
  uint64_t bytes_in_flight_ = 0;
  // The time passed to the last Poll.
  Instant now_;
  // DataLoss, once the device has failed.
  absl::Status failure_;
  absl::Status pending_failure_;
  absl::Status abandoned_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_COPY_ENGINE_H_
