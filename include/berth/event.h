#ifndef BERTH_EVENT_H_
#define BERTH_EVENT_H_

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/device.h"
#include "berth/stream.h"
#include "berth/stream_view.h"

namespace berth {
namespace backend {
class Event;
}  // namespace backend

struct EventOptions {
  // Required by Event::Since. Makes recording the event slower.
  bool timing = false;
};

// A reference-counted handle on an event, which marks a point in a stream. An
// event that was never recorded counts as complete. Thread safety, lifetime and
// errors are as for Stream.
class Event {
 public:
  static absl::StatusOr<Event> Create(const Device& device,
                                      EventOptions options = {});

  // Has no move operations, so that a handle is never empty.
  Event(const Event&) = default;
  Event& operator=(const Event&) = default;

  // The driver's handle: a cudaEvent_t on CUDA, and opaque elsewhere. Berth
  // cannot tell when the application records the event through this handle. So
  // after this call, a request that waits for the event treats it as a raw
  // cudaEvent_t, and may wait longer than needed; see class After.
  void* handle() const;
  // NOLINTNEXTLINE(google-explicit-constructor): `{.after = event}` reads best.
  operator After() const { return mark_; }

  // Records the event after the work now queued on `stream`, which must belong
  // to the same physical device.
  absl::Status Record(StreamView stream = {}) const;

  // Whether the work before the latest Record has finished.
  absl::StatusOr<bool> Query() const;
  // Blocks until the work before the latest Record has finished.
  absl::Status Synchronize() const;

  // The device time from `start` to this event. InvalidArgument unless both
  // have `timing` and belong to the same physical device; FailedPrecondition
  // unless both were recorded and have completed.
  absl::StatusOr<absl::Duration> Since(const Event& start) const;

 private:
  Event(std::shared_ptr<internal::DeviceHandle> handle,
        std::shared_ptr<backend::Event> event, bool timing);

  std::shared_ptr<internal::DeviceHandle> device_;
  std::shared_ptr<backend::Event> event_;
  After mark_;
  bool timing_;
};

}  // namespace berth

#endif  // BERTH_EVENT_H_
