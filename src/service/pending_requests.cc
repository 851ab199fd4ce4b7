#include "service/pending_requests.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "berth/future.h"
#include "core/status_macros.h"
#include "core/weak_list.h"
#include "service/await_fence.h"
#include "service/ordering_barrier.h"
#include "service/runtime.h"

namespace berth::internal {
namespace {

// A barrier that completes after all earlier requests on the buffer. It counts
// as a write, since the library given the buffer may overwrite a copy's source.
class WaitForEarlierRequests final : public OrderingBarrier {
 public:
  WaitForEarlierRequests(const Runtime& runtime, int device, const View& buffer)
      : OrderingBarrier(
            nullptr, runtime.devices(), device,
            std::array{Planner::BufferAccess{&buffer, /*written=*/true}}) {}

 private:
  void OnEarlierDone() override { Release(); }
};

// Returns whether the barrier ended well, or else the interruption.
absl::StatusOr<bool> AwaitBarrier(Runtime& runtime, int device,
                                  const View& buffer,
                                  absl::Status (*check_interrupt)()) {
  const RefPtr<Transfer> barrier =
      MakeRef<WaitForEarlierRequests>(runtime, device, buffer);
  if (!SendTransfer(runtime, barrier,
                    {.wait_for_room = absl::InfiniteDuration()})
           .ok()) {
    return false;
  }
  Future<void> done{StatePtr<void>(barrier)};
  while (check_interrupt != nullptr && !done.WaitFor(absl::Milliseconds(50)))
    BERTH_RETURN_IF_ERROR(check_interrupt());
  return done.Get().ok();
}

// For when a barrier has failed, so the device has failed or the service is
// stopping. Polls until the queue empties, which it will unless the device is
// stalled.
absl::Status AwaitEmptyQueue(const Runtime& runtime,
                             const DeviceHandle& handle) {
  while (handle.inbox.copies.depth() != 0 && !handle.health.failed()) {
    if (runtime.has_given_up()) {
      return absl::FailedPreconditionError(
          absl::StrCat("the service was shut down with requests on ",
                       handle.info.name, " that may still use the buffer"));
    }
    SleepBetweenPolls();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AwaitRequestsOn(const View& buffer,
                             absl::Status (*check_interrupt)()) {
  if (buffer.bytes() == 0 || in_launch) return absl::OkStatus();
  const Block::Origin& origin = buffer.block()->origin();
  for (const std::weak_ptr<Runtime>& weak : WeakList<Runtime>::Get().All()) {
    const std::shared_ptr<Runtime> runtime = weak.lock();
    if (runtime == nullptr || runtime->forked()) continue;
    for (const std::shared_ptr<DeviceHandle>& handle : runtime->devices()) {
      if ((origin.service != 0 && origin.service != handle->info.service) ||
          (origin.device >= 0 && origin.device != handle->info.index) ||
          handle->inbox.copies.depth() == 0) {
        continue;
      }
      BERTH_ASSIGN_OR_RETURN(
          const bool ended,
          AwaitBarrier(*runtime, handle->info.index, buffer, check_interrupt));
      if (ended) continue;
      const absl::Status status = AwaitEmptyQueue(*runtime, *handle);
      // Ignore errors for ordinary host memory, or one service that was shut
      // down while stalled would fail every such export. That service's
      // requests have already been answered with an error.
      if (origin.service != 0) BERTH_RETURN_IF_ERROR(status);
    }
  }
  return buffer.status();
}

}  // namespace berth::internal
