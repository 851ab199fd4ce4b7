#ifndef BERTH_ACTORS_ALLOCATION_QUEUE_H_
#define BERTH_ACTORS_ALLOCATION_QUEUE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "actors/device_handle.h"
#include "actors/drains.h"
#include "actors/pending_allocations.h"
#include "core/clock.h"
#include "core/worker_pool.h"
#include "messages/pool_messages.h"

namespace berth::internal {

// Handles the messages of an actor that owns a memory pool. An allocation that
// the pool's cache can serve is answered at once. The others are served in
// order of arrival, while a worker thread maps memory one job at a time. Later
// queries wait for that mapping. Not thread-safe; has no thread or clock.
class AllocationQueue {
 public:
  using Parts = std::vector<std::span<std::byte>>;

  // The steps that differ between a device's actor and the pinned pool's.
  class Delegate {
   public:
    virtual ~Delegate() = default;
    // Zeroes `parts` of a new buffer, and then answers the request with it.
    virtual void ZeroAndGrant(AllocateRequest& request, View buffer,
                              Parts parts) = 0;
    // Answers a Synchronize request once all earlier copies have ended.
    virtual void Synchronize(Request<void>& request) = 0;
    // Polls streams now, to free buffers that only finished work still holds.
    virtual void ReleaseWhatIsDone() = 0;
    virtual void OnFatalError(const absl::Status& why) = 0;
  };

  // `mapper` runs the pool's blocking driver calls. Stop it before Close.
  AllocationQueue(std::shared_ptr<DeviceHandle> device, TaskRunner& mapper,
                  Delegate& delegate)
      : device_(std::move(device)), mapper_(mapper), delegate_(delegate) {}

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
  void Handle(message::RunPageJob message, Instant /*now*/) {
    page_jobs_.push_back(std::move(message.job));
  }

  // Serves queued requests. Returns the time at which to call Advance again.
  Instant Advance(Instant now);
  // When the worker's current job began, or kNever.
  Instant mapping_since() const { return running_ ? mapping_since_ : kNever; }

  // Closes the pool. Call it after the last message. Blocks.
  void Close();

 private:
  using Allocation = PendingAllocations::Entry;

  // A request, such as for statistics, that runs after earlier allocations.
  struct Query {
    uint64_t sequence;
    // Called with OK to run the query, or with an error to fail the query.
    absl::AnyInvocable<void(const absl::Status&)> run;
  };
  // The running job, and the allocation, trim or page job that started it, if
  // any.
  struct RunningJob {
    Pool::Job job;
    std::optional<Allocation> allocation = std::nullopt;
    RefPtr<Request<void>> trim = {};
    std::shared_ptr<PageJob> pages = nullptr;
  };

  // False if the oldest allocation must wait for copies to release memory, or
  // for pages to be spilled.
  bool ServeOldest();
  // Like ServeOldest, once only spilling can make room.
  bool SpillOrRefuseOldest(uint64_t room_version);
  void StartPageJob();
  void Serve(AllocateRequest& request, Lease lease);
  // Queues a query. `answer(Request<T>&)` must answer it, now or later.
  template <typename T, typename Answer>
  void AddQuery(RefPtr<Request<T>> request, Answer answer);
  void RunQueries(uint64_t before_sequence);
  void StartJob(RunningJob running, bool ask_reclaimables = false);
  void FinishJob();
  // Sends the request back to the placement actor, which tries another device
  // unless `why` says that the request's wait has ended.
  void Refuse(RefPtr<AllocateRequest> request, absl::Status why,
              uint64_t room_version);
  void Fail(AllocateRequest& request, absl::Status why);
  void RefuseAllIfClosed();
  void ExpireWaits(Instant now);

  const std::shared_ptr<DeviceHandle> device_;
  TaskRunner& mapper_;
  Delegate& delegate_;
  Drains drains_{*device_};
  PendingAllocations allocations_;
  std::deque<Query> queries_;
  std::deque<std::shared_ptr<PageJob>> page_jobs_;
  // Page jobs and other work take turns at the worker.
  bool last_job_was_for_pages_ = false;
  // The pool's room_version() when the spill actor was last told of a change.
  uint64_t noted_room_version_ = 0;
  // Numbers the allocations and queries in order of arrival.
  uint64_t last_sequence_ = 0;
  // `last_sequence_` when the pool last read the driver's free memory and asked
  // for unused memory back. Both are redone before refusing a later request.
  uint64_t reclaimed_after_sequence_ = 0;
  bool wants_sample_ = false;
  bool abandoned_ = false;
  // The time passed to the latest Handle or Advance.
  Instant now_;
  Instant mapping_since_;
  std::optional<RunningJob> running_;
  std::atomic<bool> job_done_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_ALLOCATION_QUEUE_H_
