#ifndef BERTH_ACTORS_POOL_ACTOR_H_
#define BERTH_ACTORS_POOL_ACTOR_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "actors/allocation_queue.h"
#include "actors/device_handle.h"
#include "actors/drains.h"
#include "core/clock.h"
#include "core/worker_pool.h"
#include "messages/messages.h"

namespace berth::internal {

// The behaviour of an actor that owns a pool: the host's actor as it stands,
// and the memory half of a device's. A request that the cache can serve is
// answered at once. The rest take turns, in order, while a worker maps for
// them. Not thread-safe; it has no thread or clock of its own.
class PoolActor {
 public:
  // `mapper` runs the pool's jobs. It must be stopped before Close.
  PoolActor(std::shared_ptr<DeviceHandle> handle, TaskRunner& mapper)
      : device_(std::move(handle)), mapper_(mapper) {}
  virtual ~PoolActor() = default;

  void OnStart() {}
  void Handle(message::Allocate message, Instant now);
  void Handle(message::Free message, Instant now);
  void Handle(message::Wake /*message*/, Instant /*now*/) {}
  void Handle(const message::Withdraw& message, Instant now);
  void Handle(message::Resample message, Instant now);
  void Handle(const message::GetLoad& message, Instant now);
  void Handle(message::GetMemoryStats message, Instant now);
  void Handle(message::GetSnapshot message, Instant now);
  void Handle(message::ResetStats message, Instant now);
  void Handle(message::EmptyCache message, Instant now);
  void Handle(message::Synchronize message, Instant now);
  void Handle(message::Drain message, Instant /*now*/) {
    drains_.Add(std::move(message));
  }
  void Handle(message::EndWaits /*message*/, Instant /*now*/) {
    drains_.EndWaits();
  }
  void Handle(message::Abandon message, Instant now);

  // Does what can be done, and returns when it should next be called, if no
  // message comes first.
  Instant Advance(Instant now);

  // After the last message. Blocks.
  void Close();

 protected:
  using Parts = std::vector<std::span<std::byte>>;

  DeviceHandle& handle() const { return *device_; }
  // Since when a job has been with the worker.
  Instant mapping_since() const { return running_ ? mapping_since_ : kNever; }
  static absl::Status Abandoned();

 private:
  using Allocation = AllocationQueue::Entry;

  // Anything else that must not overtake an allocation.
  struct Chore {
    uint64_t turn;
    // It is given OK, or else the answer to give instead.
    absl::AnyInvocable<void(const absl::Status&)> task;
  };
  struct Running {
    Pool::Job job;
    std::optional<Allocation> allocation = std::nullopt;
    RefPtr<Request<void>> trim = {};
  };

  // What a device's actor does differently.
  virtual void ZeroAndGrant(AllocateRequest& request, View buffer, Parts parts);
  virtual void Synchronize(Request<void>& request);
  // The last chance to let go of memory before a request is refused.
  virtual void ReleaseWhatIsDone() {}
  virtual void OnFatalError(const absl::Status& why) {
    device_->ReportIfFatal(why);
  }

  // Returns false if the oldest allocation has to wait for leaving memory.
  bool ServeOldest();
  void Serve(AllocateRequest& request, Lease lease);
  // `work(Request<T>&)` sees to the answer.
  template <typename T, typename OpKind>
  void AddChore(RefPtr<Request<T>> request, OpKind work);
  void RunChores(uint64_t before_turn);
  void Start(Running running, bool ask_reclaimables = false);
  void FinishRunning();
  void Refuse(RefPtr<AllocateRequest> request, absl::Status why,
              uint64_t room_version);
  void Dismiss(AllocateRequest& request, absl::Status why);
  void RefuseQueued();
  void ExpireWaits(Instant now);

  const std::shared_ptr<DeviceHandle> device_;
  TaskRunner& mapper_;
  Drains drains_{*device_};
  AllocationQueue allocations_;
  std::deque<Chore> chores_;
  uint64_t last_turn_ = 0;
  // Turns up to this one came before the last look at the driver and hoards.
  uint64_t looked_after_turn_ = 0;
  bool wants_sample_ = false;
  bool abandoned_ = false;
  // Of the current turn.
  Instant now_;
  Instant mapping_since_;
  std::optional<Running> running_;
  std::atomic<bool> has_run_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_POOL_ACTOR_H_
