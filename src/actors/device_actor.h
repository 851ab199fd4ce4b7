#ifndef BERTH_ACTORS_DEVICE_ACTOR_H_
#define BERTH_ACTORS_DEVICE_ACTOR_H_

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "actors/allocation_queue.h"
#include "transfer/copy_engine.h"
#include "transfer/poll_list.h"

namespace berth::internal {

// The message handlers of the actor that owns a device's pool and copy engine.
// Handlers only queue work, and Advance submits it in batches. Not thread-safe;
// has no thread or clock of its own.
class DeviceActor final : private AllocationQueue::Delegate {
 public:
  DeviceActor(std::shared_ptr<DeviceHandle> device,
              std::unique_ptr<CopyEngine> engine, TaskRunner& mapper,
              TaskRunner& releaser)
      : device_(std::move(device)),
        allocations_(device_, mapper, *this),
        engine_(std::move(engine)),
        releaser_(releaser) {}

  // Called on the actor's thread, before the first message.
  void OnStart() { device_->info.processor->BindThisThread(); }

  // Messages with no overload below go to the pool's AllocationQueue.
  template <typename Message>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): most are moved on.
  void Handle(Message message, Instant now) {
    allocations_.Handle(std::move(message), now);
  }
  void Handle(message::Copy message, Instant now);
  void Handle(const message::OpSignal& message, Instant now);
  void Handle(const message::CancelCopy& message, Instant now);
  void Handle(message::KeepUntil message, Instant now);
  void Handle(const message::CheckStreams& message, Instant now);
  void Handle(message::AwaitQueued message, Instant now);
  void Handle(const message::GetLoad& message, Instant now);
  void Handle(message::Probe message, Instant now);
  void Handle(const message::Failed& message, Instant now);
  void Handle(message::Abandon message, Instant now);

  Instant Advance(Instant now);

  // Closes the pool. Call after the last message. Blocks.
  void Close();

 private:
  using Use = std::shared_ptr<message::KeepUntil::Use>;

  void ZeroAndGrant(AllocateRequest& request, View buffer,
                    AllocationQueue::Parts parts) override;
  void Synchronize(Request<void>& request) override;
  void ReleaseWhatIsDone() override;
  void OnFatalError(const absl::Status& why) override;

  // Asks the driver whether the device has faulted, and if so fails it.
  bool ProbeForFault();
  bool MayHoldOtherPool(const Use& use) const;
  bool EndUseIfDone(const Use& use);
  // Returns the time of the next recheck, or kNever.
  Instant RecheckUnconfirmedUses(Instant now);
  // Tells the supervisor that the actor may be in a driver call, until the end
  // of the next Advance.
  void MarkBusy(Instant now);
  void AnswerStreamQueries();
  void Publish();
  Instant NextPoll(Instant now) const;

  const std::shared_ptr<DeviceHandle> device_;
  AllocationQueue allocations_;
  const std::unique_ptr<CopyEngine> engine_;
  TaskRunner& releaser_;
  PollList<Use> uses_;
  // How many of `uses_` may hold pinned memory or another device's memory.
  size_t other_pool_uses_ = 0;
  // Buffers held for stream work whose fence query failed, so it may still run.
  std::vector<Use> unconfirmed_uses_;
  Instant next_recheck_;
  std::vector<message::AwaitQueued> stream_queries_;
  Instant last_progress_;
  bool busy_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_ACTOR_H_
