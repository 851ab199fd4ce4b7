#include "backend/cuda/cuda_fence.h"

#include <atomic>
#include <chrono>

#include "core/clock.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

class CudaFence final : public Fence {
 public:
  explicit CudaFence(std::shared_ptr<const FenceEvent> event)
      : event_(std::move(event)) {}

  CUevent event() const { return event_->handle(); }
  Position position() const override { return event_->position(); }

  absl::StatusOr<bool> Passed() override {
    if (passed_.load(std::memory_order_acquire)) return true;
    const Context& context = event_->context();
    const ContextScope scope(context);
    const CUresult result = context.api().cuEventQuery(event());
    if (result == CUDA_SUCCESS) {
      passed_.store(true, std::memory_order_release);
      return true;
    }
    if (result == CUDA_ERROR_NOT_READY) {
      failures_.store(0, std::memory_order_relaxed);
      return false;
    }
    absl::Status error =
        context.api().Error(result, "the application's own work");
    if (absl::IsDataLoss(error) || KeepsFailing()) return error;
    return false;
  }

 private:
  // Counts a failed query, and returns whether to report the error. Reporting
  // it marks the device as failed, so a non-sticky error must first persist for
  // both kMinFailures queries and kMinDuration, whatever the polling rate.
  bool KeepsFailing() {
    constexpr uint64_t kMinFailures = 3;
    constexpr std::chrono::seconds kMinDuration(1);
    const Instant now = Clock::now();
    const uint64_t failures = ++failures_;
    if (failures == 1) failing_since_ = now;
    return failures >= kMinFailures &&
           now - failing_since_.load() >= kMinDuration;
  }

  const std::shared_ptr<const FenceEvent> event_;
  std::atomic<bool> passed_ = false;
  // The number of consecutive failed queries, and the time of the first.
  std::atomic<uint64_t> failures_ = 0;
  std::atomic<Instant> failing_since_ = kNever;
};

// A value that identifies `stream`, or null. The default stream's handle is
// shared by all contexts, and the per-thread stream's by all threads too.
const void* StreamIdOf(const DriverApi& api, CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) return nullptr;
  if (stream != nullptr && stream != CU_STREAM_LEGACY) return stream;
  CUcontext current = nullptr;
  api.cuCtxGetCurrent(&current);
  return current;
}

}  // namespace

absl::StatusOr<std::shared_ptr<FenceEvent>> FenceEvent::Create(
    std::shared_ptr<const Context> context) {
  BERTH_ASSIGN_OR_RETURN(CUevent event, context->CreateEvent());
  return std::make_shared<FenceEvent>(std::move(context), event);
}

FenceEvent::~FenceEvent() {
  const ContextScope scope(*context_);
  context_->api().cuEventDestroy(handle_);
}

absl::Status FenceEvent::Record(CUstream stream) {
  const DriverApi& api = context_->api();
  static constinit std::atomic<uint64_t> records = 0;
  position_ = {StreamIdOf(api, stream), ++records};
  return api.Check(api.cuEventRecord(handle_, stream), "cuEventRecord");
}

std::unique_ptr<Fence> MakeFence(std::shared_ptr<const FenceEvent> recorded) {
  return std::make_unique<CudaFence>(std::move(recorded));
}

absl::StatusOr<std::unique_ptr<Fence>> RecordFence(
    std::shared_ptr<const Context> context, CUstream stream) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<FenceEvent> event,
                         FenceEvent::Create(std::move(context)));
  BERTH_RETURN_IF_ERROR(event->Record(stream));
  return MakeFence(std::move(event));
}

absl::StatusOr<std::unique_ptr<Fence>> CaptureStream(
    std::shared_ptr<const Context> context, After after) {
  if (after.kind() != After::Kind::kStream) return nullptr;
  auto* const stream = static_cast<CUstream>(after.handle());
  const int ordinal = after.ordinal();
  if (ordinal >= 0 && ordinal != context->ordinal()) {
    BERTH_ASSIGN_OR_RETURN(context, Context::Retain(context->api(), ordinal));
  }
  const DriverApi& api = context->api();
  // With no ordinal, a default stream belongs to the caller's context, if any.
  CUcontext owner = nullptr;
  if (ordinal < 0) api.cuCtxGetCurrent(&owner);
  const ContextScope caller(api, owner != nullptr ? owner : context->handle());
  BERTH_RETURN_IF_ERROR(
      api.Check(api.cuStreamGetCtx(stream, &owner), "cuStreamGetCtx"));

  const ContextScope scope(api, owner);
  BERTH_RETURN_IF_ERROR(CheckNotCapturing(api, stream));
  if (api.cuStreamQuery(stream) == CUDA_SUCCESS) return nullptr;
  return RecordFence(context, stream);
}

absl::StatusOr<std::unique_ptr<Fence>> CaptureContext(
    const std::shared_ptr<const Context>& context) {
  const DriverApi& api = context->api();
  const ContextScope scope(*context);
  if (api.cuCtxRecordEvent == nullptr) {
    BERTH_RETURN_IF_ERROR(
        api.Check(api.cuCtxSynchronize(), "cuCtxSynchronize"));
    return nullptr;
  }
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<FenceEvent> event,
                         FenceEvent::Create(context));
  BERTH_RETURN_IF_ERROR(
      api.Check(api.cuCtxRecordEvent(context->handle(), event->handle()),
                "cuCtxRecordEvent"));
  return MakeFence(std::move(event));
}

CUevent EventOf(const Fence& fence) {
  return static_cast<const CudaFence&>(fence).event();
}

absl::Status CheckNotCapturing(const DriverApi& api, CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  BERTH_RETURN_IF_ERROR(api.Check(api.cuStreamIsCapturing(stream, &capture),
                                  "cuStreamIsCapturing"));
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the stream is capturing a graph, so its work is not running");
}

}  // namespace berth::internal::cuda
