// The back-end interface for streams, events and graphs. The public classes of
// the same names document each call. All objects are thread-safe, keep alive
// what they need, and are given only streams and events of their own back end.

#ifndef BERTH_BACKEND_STREAM_H_
#define BERTH_BACKEND_STREAM_H_

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/stream_view.h"

namespace berth::backend {

// A request to fill memory with random numbers. See Generator::Uniform.
struct UniformFill {
  enum class Type : uint8_t { kBits, kFloat, kDouble };

  Type type = Type::kBits;
  void* to = nullptr;
  // The number of values. Never 0.
  uint64_t count = 0;
  uint64_t seed = 0;
  uint64_t offset = 0;
};

// A captured graph. Berth destroys it only after its launches have finished.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual absl::Status Launch(StreamView stream) = 0;
};

class Stream {
 public:
  virtual ~Stream() = default;

  // The value of StreamView::handle(). Null for the default stream.
  virtual void* handle() const = 0;

  virtual absl::StatusOr<bool> Query() = 0;
  virtual absl::Status Synchronize() = 0;
  virtual absl::Status Wait(After after) = 0;
  // Queues `function`, which does not throw. A graph runs it at each launch.
  virtual absl::Status Call(absl::AnyInvocable<void()> function) = 0;

  virtual absl::Status FillUniform(const UniformFill& /*fill*/) {
    return absl::UnimplementedError("this back end has no uniform fill");
  }

  // BeginCapture and EndCapture are called on the same thread.
  virtual absl::Status BeginCapture() {
    return absl::UnimplementedError("this back end has no graphs");
  }
  virtual absl::StatusOr<std::unique_ptr<Graph>> EndCapture() {
    return absl::UnimplementedError("this back end has no graphs");
  }
};

class Event {
 public:
  virtual ~Event() = default;

  // The value of After::handle() for this event.
  virtual void* handle() const = 0;

  virtual absl::Status Record(StreamView stream) = 0;
  virtual absl::StatusOr<bool> Query() = 0;
  virtual absl::Status Synchronize() = 0;
  // Time elapsed since `start`. Both are timing events of the same processor.
  virtual absl::StatusOr<absl::Duration> Since(Event& start) = 0;

  // Called when the application gets the raw handle from berth::Event::handle.
  // From then on the application may record the event through the driver,
  // without calling Record.
  virtual void OnHandleTaken() {}
};

}  // namespace berth::backend

#endif  // BERTH_BACKEND_STREAM_H_
