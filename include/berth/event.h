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
  // Needed for Since. It makes recording slower.
  bool timing = false;
};

// A counted handle on a point in a stream. One that was never recorded counts
// as reached. It is shared, and fails, as a Stream does.
class Event {
 public:
  static absl::StatusOr<Event> Create(const Device& device,
                                      EventOptions options = {});

  // There is no move, so that no handle is ever empty.
  Event(const Event&) = default;
  Event& operator=(const Event&) = default;

  // The driver's own handle: a cudaEvent_t for a GPU's. Once it has been taken,
  // `after` treats the event as one that the application created.
  void* handle() const;
  // NOLINTNEXTLINE(google-explicit-constructor): `{.after = event}` reads best.
  operator After() const { return mark_; }

  // Moves it to the end of the work now on a stream of its own hardware.
  absl::Status Record(StreamView stream = {}) const;

  // Whether it has been reached.
  absl::StatusOr<bool> Query() const;
  // Blocks until it has.
  absl::Status Synchronize() const;

  // The time on the device from `start` to this. InvalidArgument unless both
  // have `timing` and are of the same hardware; FailedPrecondition unless both
  // were recorded and have been reached.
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
