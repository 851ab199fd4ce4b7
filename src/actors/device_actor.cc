#include "actors/device_actor.h"

#include <algorithm>
#include <chrono>

#include "absl/status/statusor.h"
#include "actors/device_blocks.h"
#include "core/errors.h"
#include "core/leak.h"
#include "transfer/planner.h"

namespace berth::internal {
namespace {

// How long the actor spins for the next copy to end. Polling notices the end in
// 8 us, a callback in 26 us. In steady traffic, copies end at least this often.
constexpr std::chrono::microseconds kCopySpinTime(1000);
// The spin time while only application kernels, of unknown length, are awaited.
constexpr std::chrono::microseconds kFenceSpinTime(50);
// After spinning, the actor sleeps for a fraction of the time without progress.
constexpr int kSleepDivisor = 8;
constexpr std::chrono::milliseconds kLongestSleep(4);
// In a long stall, sleeps grow past kLongestSleep, to 1/128 of the time idle.
constexpr int kStallDivisor = 128;
constexpr std::chrono::milliseconds kLongestStallSleep(20);

// Zeroes a new buffer on the device, and then answers its allocation request.
class ZeroingTransfer final : public Transfer {
 public:
  ZeroingTransfer(RefPtr<AllocateRequest> request, View buffer,
                  std::span<const std::span<std::byte>> ranges)
      : Transfer(nullptr),
        request_(std::move(request)),
        buffer_(std::move(buffer)) {
    Planner::PlanZero(*buffer_.block(), ranges, *this);
  }

 private:
  void Answer(absl::Status status) override {
    if (status.ok()) {
      NoteZeroed(*buffer_.block());
      return request_->Answer(std::move(buffer_));
    }
    buffer_ = {};
    request_->Answer(std::move(status));
  }

  // The request still counts as unfinished, so shutdown waits for the zeroing.
  void AnswerEarly(const absl::Status& why) override {
    request_->AnswerEarly(why);
  }

  const RefPtr<AllocateRequest> request_;
  View buffer_;
};

// Zeroes a buffer that has been granted already. If that fails, a later copy
// could read another tenant's bytes, so the whole device fails.
class BackgroundZeroing final : public Transfer {
 public:
  BackgroundZeroing(CopyEngine& engine, DeviceHandle& device, Block& block,
                    std::span<std::byte> range)
      : Transfer(nullptr), engine_(engine), device_(device), block_(&block) {
    ++device_.background_zeroings;
    Planner::PlanZero(block, {&range, 1}, *this);
  }

 private:
  // One range is one op, so this runs on the actor before any copy that waits
  // for the zeroing has started.
  void Answer(absl::Status status) override {
    if (status.ok()) {
      NoteZeroed(*block_.block());
    } else if (!absl::IsCancelled(status)) {
      engine_.FailAfterThisPoll(Annotate(status, "cannot zero a new buffer"));
    }
    block_ = {};
    --device_.background_zeroings;
  }
  void AnswerEarly(const absl::Status& /*why*/) override {}

  CopyEngine& engine_;
  DeviceHandle& device_;
  Hold block_;
};

}  // namespace

void DeviceActor::Handle(message::Copy message, Instant now) {
  MarkBusy(now);
  last_progress_ = now;
  if (message.transfer->after != nullptr)
    device_->telemetry.waits_for_application = true;
  engine_->Admit(std::move(message.transfer));
}

void DeviceActor::Handle(const message::OpSignal& message, Instant /*now*/) {
  engine_->OnSignal(*message.transfer, message.op, message.state);
}

void DeviceActor::Handle(const message::CancelCopy& message, Instant /*now*/) {
  engine_->Cancel(*message.transfer);
}

void DeviceActor::Handle(message::KeepUntil message, Instant now) {
  last_progress_ = now;
  if (MayHoldOtherPool(message.use)) {
    ++other_pool_uses_;
    device_->telemetry.waits_for_application = true;
  }
  const Fence::Position position = message.use->fence->position();
  uses_.Add(std::move(message.use), position);
}

void DeviceActor::Handle(message::AwaitQueued message, Instant /*now*/) {
  stream_queries_.push_back(std::move(message));
}

void DeviceActor::Handle(const message::CheckStreams& message, Instant now) {
  MarkBusy(now);
  ReleaseWhatIsDone();
  message.request->Answer(absl::OkStatus());
}

void DeviceActor::Handle(const message::GetLoad& message, Instant now) {
  Publish();
  allocations_.Handle(message, now);
}

void DeviceActor::Handle(message::Probe /*message*/, Instant now) {
  MarkBusy(now);
  ProbeForFault();
}

void DeviceActor::Handle(const message::Failed& message, Instant /*now*/) {
  engine_->Fail(message.cause);
}

void DeviceActor::Handle(message::Abandon message, Instant now) {
  allocations_.Handle(message, now);
  engine_->Abandon(AbandonedError(), now);
}

// Serves allocations before polling the copy engine, since an allocation can
// queue zeroing work. Buffers that the engine releases return as Free messages.
Instant DeviceActor::Advance(Instant now) {
  MarkBusy(now);
  bool moved =
      uses_.Poll(now, [this](const Use& use) { return EndUseIfDone(use); });
  const Instant recheck = RecheckUnconfirmedUses(now);
  const Instant pool_alarm = allocations_.Advance(now);
  moved |= engine_->Poll(now);
  if (moved) last_progress_ = now;
  AnswerStreamQueries();
  Publish();
  DeviceTelemetry::Heartbeat& heartbeat = device_->telemetry.heartbeat;
  heartbeat.waiting_since.store(
      std::min(engine_->waiting_since(), allocations_.mapping_since()),
      std::memory_order_release);
  heartbeat.peer_waits.Publish(engine_->peer_waits());
  heartbeat.busy_since.store(kNever, std::memory_order_release);
  busy_ = false;
  return std::min({recheck, pool_alarm, engine_->next_alarm(), NextPoll(now)});
}

// Publishes the device's load again, as the last message may have changed it.
void DeviceActor::Close() {
  Publish();
  for (Use& use : std::exchange(unconfirmed_uses_, {})) {
    if (!HasStopped(HasPassed(*use->fence))) LeakOnPurpose(std::move(use));
  }
  allocations_.Close();
}

void DeviceActor::ZeroAndGrant(AllocateRequest& request, View buffer,
                               AllocationQueue::Parts parts) {
  // Zeroing a spillable buffer can fail for lack of room, which must fail only
  // the allocation. The queue slot makes shutdown wait for the zeroing.
  AdmissionLimiter::Permit permit;
  if (request.for_node && parts.size() == 1 && !buffer.block()->is_spillable())
    permit = device_->inbox.copies.Enter();
  if (!permit) {
    return engine_->Admit(
        MakeRef<ZeroingTransfer>(RefPtr(&request), std::move(buffer), parts));
  }
  auto zeroing =
      MakeRef<BackgroundZeroing>(*engine_, *device_, *buffer.block(), parts[0]);
  zeroing->parts.front().permit = std::move(permit);
  engine_->Admit(std::move(zeroing));
  request.Answer(std::move(buffer));
}

void DeviceActor::Synchronize(Request<void>& request) {
  engine_->AddSyncPoint(request.ticket(), [this, waiting = RefPtr(&request)](
                                              const absl::Status& outcome) {
    waiting->Answer(outcome.ok() ? device_->health.failure() : outcome);
  });
}

void DeviceActor::ReleaseWhatIsDone() {
  uses_.PollAll([this](const Use& use) { return EndUseIfDone(use); });
  engine_->PollApplicationStreams();
}

void DeviceActor::OnFatalError(const absl::Status& why) { engine_->Fail(why); }

bool DeviceActor::ProbeForFault() {
  const absl::Status status =
      CallBackend([this] { return device_->info.processor->Probe(); });
  if (absl::IsDataLoss(status)) engine_->Fail(status);
  return absl::IsDataLoss(status);
}

bool DeviceActor::MayHoldOtherPool(const Use& use) const {
  return use->then || use->hold ||
         std::ranges::any_of(use->buffers, [this](const View& buffer) {
           return buffer.device() != device_->info.index;
         });
}

// If the application's stream has passed `use`'s fence or has failed, stops
// tracking `use` and returns true. Frees its buffers if the work has stopped.
bool DeviceActor::EndUseIfDone(const Use& use) {
  const absl::StatusOr<bool> passed = HasPassed(*use->fence);
  if (!passed.value_or(true)) return false;
  device_->ReportIfFatal(passed.status());
  if (MayHoldOtherPool(use)) {
    // A fault does not stop a Stream::Call function that is already running,
    // and the function may still be using host memory.
    if (!passed.ok() && ProbeForFault() && !device_->stream_functions->Close())
      return false;
    --other_pool_uses_;
  }
  use->permit = {};
  if (!HasStopped(passed)) {
    // The work may still be running, so hold the buffers even if the device is
    // failed: they may be pinned memory, or another library's.
    if (!use->followed) engine_->Fail(passed.status());
    unconfirmed_uses_.push_back(use);
    if (use->then) use->then(passed.status());
    return true;
  }
  use->hold = nullptr;
  for (View& buffer : use->buffers) {
    Hold hold(buffer.block());
    buffer = {};
    if (!hold.TryRelease()) releaser_.Post([last = std::move(hold)] {});
  }
  if (use->then) use->then(passed.status());
  return true;
}

// Polls the fences whose query failed earlier, and releases a use's buffers
// once the driver confirms that the work has stopped. Leaking the buffers
// instead would use up quotas and pinned memory.
Instant DeviceActor::RecheckUnconfirmedUses(Instant now) {
  if (unconfirmed_uses_.empty()) return kNever;
  if (now < next_recheck_) return next_recheck_;
  std::erase_if(unconfirmed_uses_, [this](Use& use) {
    const absl::StatusOr<bool> passed = HasPassed(*use->fence);
    if (!HasStopped(passed) || (!passed.ok() && ProbeForFault() &&
                                !device_->stream_functions->Close())) {
      return false;
    }
    releaser_.Post([last = std::move(use)] {});
    return true;
  });
  return next_recheck_ = now + std::chrono::milliseconds(100);
}

void DeviceActor::MarkBusy(Instant now) {
  if (std::exchange(busy_, true)) return;
  device_->telemetry.heartbeat.busy_since = now;
  device_->supervisor->NoteActivity();
}

void DeviceActor::AnswerStreamQueries() {
  std::erase_if(stream_queries_, [this](const message::AwaitQueued& awaited) {
    auto streams = engine_->StreamsOf(*awaited.transfer);
    if (!streams) return false;
    awaited.request->Answer(*std::move(streams));
    return true;
  });
}

void DeviceActor::Publish() {
  DeviceTelemetry& telemetry = device_->telemetry;
  if (telemetry.waits_for_application && other_pool_uses_ == 0 &&
      !engine_->waits_for_application()) {
    telemetry.waits_for_application = false;
  }
  telemetry.bytes_in_flight.store(engine_->bytes_in_flight(),
                                  std::memory_order_relaxed);
  telemetry.active_streams.store(engine_->active_streams(),
                                 std::memory_order_relaxed);
}

Instant DeviceActor::NextPoll(Instant now) const {
  if (!engine_->needs_polling() && uses_.empty()) return kNever;
  if (engine_->is_mid_poll() || uses_.is_mid_round()) return kAtOnce;
  const Clock::duration idle = now - last_progress_;
  if (idle <
      (engine_->active_streams() != 0 ? kCopySpinTime : kFenceSpinTime)) {
    return kAtOnce;
  }
  return now + std::max(std::min<Clock::duration>(idle / kSleepDivisor,
                                                  kLongestSleep),
                        std::min<Clock::duration>(idle / kStallDivisor,
                                                  kLongestStallSleep));
}

}  // namespace berth::internal
