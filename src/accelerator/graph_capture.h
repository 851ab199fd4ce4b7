#ifndef BERTH_ACCELERATOR_GRAPH_CAPTURE_H_
#define BERTH_ACCELERATOR_GRAPH_CAPTURE_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/any_buffer.h"
#include "berth/graph.h"
#include "berth/stream.h"

namespace berth::internal {

// The two halves of Graph::Capture, for callers that cannot put the captured
// work in a function. Call End once, on the thread that called Begin.
class GraphCapture {
 public:
  static absl::StatusOr<GraphCapture> Begin(
      const Stream& stream, const std::vector<AnyBuffer>& buffers);

  absl::StatusOr<Graph> End() &&;

 private:
  GraphCapture(const Stream& stream, std::shared_ptr<Graph::Parts> parts)
      : stream_(stream), parts_(std::move(parts)) {}

  Stream stream_;
  std::shared_ptr<Graph::Parts> parts_;
};

}  // namespace berth::internal

#endif  // BERTH_ACCELERATOR_GRAPH_CAPTURE_H_
