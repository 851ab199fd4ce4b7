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

// An event that only Berth records. It is not recorded again while a fence
// holds it.
class FenceEvent {
 public:
  // Call it inside a Scope on the context of the stream that will record it.
  static absl::StatusOr<std::shared_ptr<FenceEvent>> Create(
      std::shared_ptr<const Context> context);

  FenceEvent(std::shared_ptr<const Context> context, CUevent handle)
      : context_(std::move(context)), handle_(handle) {}
  FenceEvent(const FenceEvent&) = delete;
  FenceEvent& operator=(const FenceEvent&) = delete;
  ~FenceEvent();

  const Context& context() const { return *context_; }
  CUevent handle() const { return handle_; }
  // Of its latest record.
  Fence::Position position() const { return position_; }

  // Call it inside such a Scope too.
  absl::Status Record(CUstream stream);

 private:
  const std::shared_ptr<const Context> context_;
  CUevent_st* const handle_;
  Fence::Position position_;
};

std::unique_ptr<Fence> MakeFence(std::shared_ptr<const FenceEvent> recorded);

// A fence at the end of `stream`, whose context must be current.
absl::StatusOr<std::unique_ptr<Fence>> RecordFence(
    std::shared_ptr<const Context> context, CUstream stream);

// As Processor::Capture, for an `after` that is no event. The application's
// stream is not needed afterwards.
absl::StatusOr<std::unique_ptr<Fence>> CaptureStream(
    std::shared_ptr<const Context> context, After after);

// A fence behind all the work in `context`, on whichever stream. A driver from
// before CUDA 12.5 cannot record one, so there it waits for that work and gives
// null. If a stream of the context is capturing, it fails, and so does that
// capture.
absl::StatusOr<std::unique_ptr<Fence>> CaptureContext(
    const std::shared_ptr<const Context>& context);

// The event of a fence from MakeFence, RecordFence or CaptureStream.
CUevent EventOf(const Fence& fence);

// Asking such a stream about its work would spoil the capture. For a default
// stream, call it inside a Scope.
absl::Status CheckNotCapturing(const DriverApi& api, CUstream stream);

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_FENCE_H_
