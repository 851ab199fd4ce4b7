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

absl::Status AwaitOnDevice(Runtime& runtime, DeviceHandle& handle,
                           const View& buffer) {
  if (handle.inbox.copies.depth() == 0) return absl::OkStatus();
  const RefPtr<Transfer> barrier =
      MakeRef<WaitForEarlierRequests>(runtime, handle.info.index, buffer);
  if (SendTransfer(runtime, barrier,
                   {.wait_for_room = absl::InfiniteDuration()})
          .ok() &&
      Future<void>(StatePtr<void>(barrier)).Get().ok()) {
    return absl::OkStatus();
  }
  // The barrier failed, so the device has failed or the service is stopping.
  // Poll until the queue empties, which it will unless the device is stalled.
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

absl::Status AwaitRequestsOn(const View& buffer) {
  if (buffer.bytes() == 0 || in_launch) return absl::OkStatus();
  const Block::Origin& origin = buffer.block()->origin();
  for (const std::weak_ptr<Runtime>& weak : WeakList<Runtime>::Get().All()) {
    const std::shared_ptr<Runtime> runtime = weak.lock();
    if (runtime == nullptr || runtime->forked()) continue;
    for (const std::shared_ptr<DeviceHandle>& handle : runtime->devices()) {
      if ((origin.service != 0 && origin.service != handle->info.service) ||
          (origin.device >= 0 && origin.device != handle->info.index)) {
        continue;
      }
      const absl::Status status = AwaitOnDevice(*runtime, *handle, buffer);
      // Ignore errors for ordinary host memory, or one service that was shut
      // down while stalled would fail every such export. That service's
      // requests have already been answered with an error.
      if (origin.service != 0) BERTH_RETURN_IF_ERROR(status);
    }
  }
  return buffer.status();
}

}  // namespace berth::internal
