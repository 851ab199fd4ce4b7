#include "berth/graph.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/device_blocks.h"
#include "berth/current.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "service/access.h"

namespace berth {

using internal::Access;
using internal::View;

struct Graph::Parts {
  std::shared_ptr<internal::DeviceHandle> device;
  // buffers[0] is an empty view that owns `graph`, so a replay keeps it alive.
  std::vector<View> buffers;
  backend::Graph* graph = nullptr;
};

absl::StatusOr<Graph> Graph::Capture(
    const Stream& stream, const std::vector<AnyBuffer>& buffers,
    absl::FunctionRef<absl::Status(const Stream&)> record) {
  auto parts = std::make_shared<Parts>();
  parts->device = Access::HandleOf(stream);
  parts->buffers.emplace_back();
  for (const AnyBuffer& buffer : buffers) {
    const View& view = Access::BytesOf(buffer);
    if (!view.ok())
      return internal::Annotate(
          view.status(),
          absl::StrFormat("buffers[%d]", &buffer - buffers.data()));
    parts->buffers.push_back(view);
  }
  if (stream.handle() == nullptr)
    return absl::InvalidArgumentError(
        "a default stream cannot capture a graph");

  const StreamGuard current(stream);
  BERTH_RETURN_IF_ERROR(current.status());
  internal::DeviceHandle& device = *parts->device;
  backend::Stream& capturing = Access::BackendOf(stream);
  BERTH_RETURN_IF_ERROR(
      device.CallDriver([&] { return capturing.BeginCapture(); }));
  const absl::Status recorded =
      internal::CatchAsStatus("the capture", [&] { return record(stream); });
  auto graph = device.CallDriver([&] { return capturing.EndCapture(); });
  BERTH_RETURN_IF_ERROR(recorded);
  BERTH_RETURN_IF_ERROR(graph.status());
  parts->graph = graph->get();
  parts->buffers.front() = internal::MakeWrappedView(
      parts->device, nullptr, 0,
      std::shared_ptr<backend::Graph>(*std::move(graph)));
  return Graph(std::move(parts));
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
