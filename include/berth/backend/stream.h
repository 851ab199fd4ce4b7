// Streams, events and graphs, as a back end offers them. The public classes of
// the same names say what each call means. All are thread-safe, keep alive what
// they need, and are given only streams and events of their own back end.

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

// See Generator::Uniform.
struct UniformFill {
  enum class Type : uint8_t { kBits, kFloat, kDouble };

  Type type = Type::kBits;
  void* to = nullptr;
  // Not 0.
  uint64_t count = 0;
  uint64_t seed = 0;
  uint64_t offset = 0;
};

// Destroyed only once its launches have finished.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual absl::Status Launch(StreamView stream) = 0;
};

class Stream {
 public:
  virtual ~Stream() = default;

  // What names it in a StreamView. Null for the default stream.
  virtual void* handle() const = 0;

  virtual absl::StatusOr<bool> Query() = 0;
  virtual absl::Status Synchronize() = 0;
  virtual absl::Status Wait(After after) = 0;
  // `function` does not throw. In a graph it is called at each launch.
  virtual absl::Status Call(absl::AnyInvocable<void()> function) = 0;

  virtual absl::Status FillUniform(const UniformFill& /*fill*/) {
    return absl::UnimplementedError("this back end has no uniform fill");
  }

  // Both are called on one thread.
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

  // What names it in an After.
  virtual void* handle() const = 0;

  virtual absl::Status Record(StreamView stream) = 0;
  virtual absl::StatusOr<bool> Query() = 0;
  virtual absl::Status Synchronize() = 0;
  // Both are of one processor, and were made for timing.
  virtual absl::StatusOr<absl::Duration> Since(Event& start) = 0;

  // Called when the application takes the handle. From then on it may record
  // the event through the driver, without calling Record.
  virtual void OnHandleTaken() {}
};

}  // namespace berth::backend

#endif  // BERTH_BACKEND_STREAM_H_
