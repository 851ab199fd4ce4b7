#include "berth/graph.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "accelerator/graph_capture.h"
#include "actors/device_blocks.h"
#include "berth/current.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "service/access.h"

namespace berth {

using internal::Access;
using internal::GraphCapture;
using internal::View;

struct Graph::Parts {
  std::shared_ptr<internal::DeviceHandle> device;
  // buffers[0] is an empty view that owns `graph`, so a replay keeps it alive.
  std::vector<View> buffers;
  backend::Graph* graph = nullptr;
};

absl::StatusOr<GraphCapture> GraphCapture::Begin(
    const Stream& stream, const std::vector<AnyBuffer>& buffers) {
  auto parts = std::make_shared<Graph::Parts>();
  parts->device = Access::HandleOf(stream);
  parts->buffers.emplace_back();
  for (const AnyBuffer& buffer : buffers) {
    const View& view = Access::BytesOf(buffer);
    if (!view.ok())
      return Annotate(view.status(),
                      absl::StrFormat("buffers[%d]", &buffer - buffers.data()));
    parts->buffers.push_back(view);
  }
  if (stream.handle() == nullptr)
    return absl::InvalidArgumentError(
        "a default stream cannot capture a graph");
  BERTH_RETURN_IF_ERROR(parts->device->CallDriver(
      [&] { return Access::BackendOf(stream).BeginCapture(); }));
  return GraphCapture(stream, std::move(parts));
}

absl::StatusOr<Graph> GraphCapture::End() && {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<backend::Graph> graph,
                         parts_->device->CallDriver([&] {
                           return Access::BackendOf(stream_).EndCapture();
                         }));
  parts_->graph = graph.get();
  parts_->buffers.front() =
      MakeWrappedView(parts_->device, nullptr, 0, std::move(graph));
  return Graph(std::move(parts_));
}

absl::StatusOr<Graph> Graph::Capture(
    const Stream& stream, const std::vector<AnyBuffer>& buffers,
    absl::FunctionRef<absl::Status(const Stream&)> record) {
  const StreamGuard current(stream);
  BERTH_RETURN_IF_ERROR(current.status());
  BERTH_ASSIGN_OR_RETURN(GraphCapture capture,
                         GraphCapture::Begin(stream, buffers));
  const absl::Status recorded =
      internal::CatchAsStatus("the capture", [&] { return record(stream); });
  absl::StatusOr<Graph> graph = std::move(capture).End();
  BERTH_RETURN_IF_ERROR(recorded);
  return graph;
}

absl::Status Graph::Replay(const Stream& stream) const {
  internal::DeviceHandle& device = *parts_->device;
  if (Access::HandleOf(stream) != parts_->device) {
    return absl::InvalidArgumentError(
        absl::StrCat("the graph was captured on ", device.info.name,
                     ", and the stream is another device's"));
  }
  BERTH_RETURN_IF_ERROR(
      device.CallDriver([&] { return parts_->graph->Launch(stream); }));

  if (device.RecordUse(stream, parts_->buffers).ok()) return absl::OkStatus();
  absl::Status ended = stream.Synchronize();
  device.AwaitStreamFunctionsAfter(ended);
  return ended;
}

}  // namespace berth
