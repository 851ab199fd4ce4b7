#ifndef BERTH_GRAPH_H_
#define BERTH_GRAPH_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/any_buffer.h"
#include "berth/stream.h"

namespace berth {
namespace internal {
class GraphCapture;
}  // namespace internal

// A reference-counted handle on stream work that was captured once and can be
// replayed, as a CUDA graph is. Thread-safe. The graph keeps its buffers alive,
// and so does each unfinished replay, so a Graph handle may be dropped at any
// time.
class Graph {
 public:
  // Calls `record` on this thread, with `stream` and its device current. The
  // work that `record` queues on the stream does not run, but becomes the
  // graph. `buffers` must list every buffer that the work accesses. `stream`
  // cannot be a default stream, and no other thread may use it during the
  // capture.
  //
  // An error or exception from `record` ends the capture and is returned.
  // Unimplemented without Capabilities::graphs.
  static absl::StatusOr<Graph> Capture(
      const Stream& stream, const std::vector<AnyBuffer>& buffers,
      absl::FunctionRef<absl::Status(const Stream&)> record);

  // Has no move operations, so that a handle is never empty.
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  // Queues the captured work on `stream`. InvalidArgument if the stream is
  // another device's. To order the replay with copies, call this inside
  // Device::Submit. Replay normally returns at once, and keeps the buffers
  // alive as DeviceRef::RecordUse does. When RecordUse would fail, as after
  // Shutdown, Replay instead blocks until the work finishes. A replay is a
  // kernel: its kSpillable buffers need a Residency, or to be listed in Submit.
  absl::Status Replay(const Stream& stream) const;

 private:
  friend class internal::GraphCapture;
  struct Parts;

  explicit Graph(std::shared_ptr<const Parts> parts)
      : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace berth

#endif  // BERTH_GRAPH_H_
