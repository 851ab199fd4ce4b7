#ifndef BERTH_BACKEND_CUDA_CUDA_FENCE_H_
#define BERTH_BACKEND_CUDA_CUDA_FENCE_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "berth/stream_view.h"

namespace berth::internal::cuda {

// The private CUDA event behind a Fence. Not re-recorded while a fence uses it.
class FenceEvent {
 public:
  // Needs a ContextScope on the context of the stream that will record it.
  static absl::StatusOr<std::shared_ptr<FenceEvent>> Create(
      std::shared_ptr<const Context> context);

  FenceEvent(std::shared_ptr<const Context> context, CUevent handle)
      : context_(std::move(context)), handle_(handle) {}
  FenceEvent(const FenceEvent&) = delete;
  FenceEvent& operator=(const FenceEvent&) = delete;
  ~FenceEvent();

  const Context& context() const { return *context_; }
  CUevent handle() const { return handle_; }
  // The stream and process-wide sequence number of the latest Record call.
  Fence::Position position() const { return position_; }

  // Needs a ContextScope on the context of `stream`.
  absl::Status Record(CUstream stream);

 private:
  const std::shared_ptr<const Context> context_;
  CUevent_st* const handle_;
  Fence::Position position_;
};

std::unique_ptr<Fence> MakeFence(std::shared_ptr<const FenceEvent> recorded);

// Records a fence after the work on `stream`, whose context must be current.
absl::StatusOr<std::unique_ptr<Fence>> RecordFence(
    std::shared_ptr<const Context> context, CUstream stream);

// Implements Processor::Capture unless `after` is an event. The application may
// destroy its stream afterwards.
absl::StatusOr<std::unique_ptr<Fence>> CaptureStream(
    std::shared_ptr<const Context> context, After after);

// Records a fence after the work on every stream of `context`. Before CUDA 12.5
// (no cuCtxRecordEvent), waits for that work and returns null. If one of the
// streams is capturing a graph, this call and that capture both fail.
absl::StatusOr<std::unique_ptr<Fence>> CaptureContext(
    const std::shared_ptr<const Context>& context);

// The event of a fence from MakeFence, RecordFence or CaptureStream.
CUevent EventOf(const Fence& fence);

// InvalidArgument if `stream` is capturing a graph. Call before cuStreamQuery,
// which would invalidate the capture. A default stream needs a ContextScope.
absl::Status CheckNotCapturing(const DriverApi& api, CUstream stream);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_FENCE_H_
