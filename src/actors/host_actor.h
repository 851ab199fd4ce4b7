#ifndef BERTH_ACTORS_HOST_ACTOR_H_
#define BERTH_ACTORS_HOST_ACTOR_H_

#include <memory>
#include <utility>

#include "actors/allocation_queue.h"
#include "actors/device_blocks.h"
#include "host/pinned_pool.h"

namespace berth::internal {

// The message handlers of the actor that owns the pool of pinned host memory.
// Not thread-safe; has no thread or clock of its own.
class HostActor final : private AllocationQueue::Delegate {
 public:
  // `mapper` pins and zeroes memory, and must be stopped before Close.
  HostActor(const std::shared_ptr<DeviceHandle>& host, TaskRunner& mapper)
      : host_(*host), mapper_(mapper), allocations_(host, mapper, *this) {}

  void OnStart() {}
  template <typename Message>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): most are moved on.
  void Handle(Message message, Instant now) {
    allocations_.Handle(std::move(message), now);
  }
  Instant Advance(Instant now) { return allocations_.Advance(now); }
  void Close() { allocations_.Close(); }

 private:
  void ZeroAndGrant(AllocateRequest& request, View buffer,
                    AllocationQueue::Parts parts) override {
    mapper_.Post([waiting = RefPtr(&request), buffer = std::move(buffer),
                  parts = std::move(parts)]() mutable {
      ZeroPinned(parts);
      NoteZeroed(*buffer.block());
      waiting->Answer(std::move(buffer));
    });
  }
  // The pinned pool has no copies or streams of its own.
  void Synchronize(Request<void>& request) override {
    request.Answer(absl::OkStatus());
  }
  void ReleaseWhatIsDone() override {}
  void OnFatalError(const absl::Status& why) override {
    host_.ReportIfFatal(why);
  }

  DeviceHandle& host_;
  TaskRunner& mapper_;
  AllocationQueue allocations_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_HOST_ACTOR_H_
