// OpenCL events: polling them, waiting for them, and Berth's Event and Fence.

#ifndef BERTH_BACKEND_OPENCL_OPENCL_EVENT_H_
#define BERTH_BACKEND_OPENCL_OPENCL_EVENT_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backend/backend.h"
#include "backend/opencl/api.h"

namespace berth::internal::opencl {

class OpenClDevice;

// Whether the event's command has finished. DataLoss if it ended abnormally,
// after which OpenCL makes no promise about the whole context.
absl::StatusOr<bool> IsComplete(cl_event event);
// Like IsComplete, but waits up to 10 ms: long enough for a driver to complete
// a marker in an idle queue.
absl::StatusOr<bool> CompletesSoon(cl_event event);
// Blocks until the command has ended.
absl::Status AwaitEvent(cl_event event);

// DataLoss if one of the events ended abnormally.
absl::Status CheckNoneFailed(const std::vector<OwnedEvent>& events);

// A new reference to `event`, which may be null.
OwnedEvent Retain(cl_event event);

// Holds one event, or null. Thread-safe.
class LatestEvent {
 public:
  void Set(OwnedEvent event) {
    const std::lock_guard lock(mutex_);
    event_ = std::move(event);
  }
  OwnedEvent Get() const {
    const std::lock_guard lock(mutex_);
    return Retain(event_.get());
  }

 private:
  mutable std::mutex mutex_;
  OwnedEvent event_;
};

// An event that completes when the commands now in `queue` have. It flushes the
// queue, since a driver need not start a command before that.
absl::StatusOr<OwnedEvent> EnqueueMarker(cl_command_queue queue);

// The event that `after` stands for, or null if there is nothing to wait for. A
// default stream with no ordinal means that of `device`.
absl::StatusOr<OwnedEvent> EventFor(OpenClDevice& device, After after);

// `queue` is the in-order queue of `event`, or null if that is not known. Once
// `event` is complete, the fence fails if one of `awaited` has.
std::unique_ptr<Fence> MakeFence(OwnedEvent event,
                                 cl_command_queue queue = nullptr,
                                 std::vector<OwnedEvent> awaited = {});

// A cl_event cannot be recorded again, so this holds the latest record's.
class OpenClEvent final : public backend::Event {
 public:
  explicit OpenClEvent(OpenClDevice& device) : device_(device) {}

  // Null if `handle` is a cl_event.
  static OpenClEvent* FromHandle(void* handle);
  // A new reference to the latest record. Null if there is none.
  OwnedEvent Latest() const { return latest_.Get(); }

  void* handle() const override;
  absl::Status Record(StreamView stream) override;
  absl::StatusOr<bool> Query() override;
  absl::Status Synchronize() override;
  absl::StatusOr<absl::Duration> Since(backend::Event& start) override;

 private:
  // The device's time, in nanoseconds, when it reached the latest record.
  absl::StatusOr<int64_t> ReachedAt() const;

  OpenClDevice& device_;
  LatestEvent latest_;
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_OPENCL_EVENT_H_
