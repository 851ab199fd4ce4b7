#include "backend/cuda/cuda_event.h"

#include <map>
#include <utility>

#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

// Maps driver handles, which are all that an After carries, to CudaEvents. The
// table is global because an After can be passed to any service.
struct LiveEvents {
  // Never destroyed, since a static Event can outlive any other static.
  static LiveEvents& Get() {
    static auto* const live = new LiveEvents();
    return *live;
  }

  std::mutex mutex;
  std::map<CUevent, CudaEvent*> by_handle;
};

}  // namespace

std::unique_ptr<Fence> CudaEvent::FenceOf(CUevent event) {
  LiveEvents& live = LiveEvents::Get();
  std::unique_lock live_lock(live.mutex);
  const auto found = live.by_handle.find(event);
  if (found == live.by_handle.end()) return nullptr;
  // Safe to use unlocked: the caller keeps the event alive during this call.
  CudaEvent& own = *found->second;
  live_lock.unlock();
  const std::lock_guard lock(own.mutex_);
  if (own.handle_taken_ || own.for_fences_ == nullptr) return nullptr;
  return MakeFence(own.for_fences_);
}

CudaEvent::CudaEvent(std::shared_ptr<const Context> context, CUevent event)
    : context_(std::move(context)), event_(event) {
  LiveEvents& live = LiveEvents::Get();
  const std::lock_guard lock(live.mutex);
  live.by_handle[event_] = this;
}

CudaEvent::~CudaEvent() {
  {
    LiveEvents& live = LiveEvents::Get();
    const std::lock_guard lock(live.mutex);
    live.by_handle.erase(event_);
  }
  const ContextScope scope(*context_);
  api().cuEventDestroy(event_);
}

absl::Status CudaEvent::Record(StreamView stream) {
  const ContextScope scope(*context_);
  auto* const target = static_cast<CUstream>(stream.handle());
  const std::lock_guard lock(mutex_);
  // Record `for_fences_` first, so that it completes no later than `event_`.
  const bool recorded_for_fences =
      !handle_taken_ && RecordForFences(target).ok();
  const CUresult result = api().cuEventRecord(event_, target);
  if (!recorded_for_fences || result != CUDA_SUCCESS) for_fences_ = nullptr;
  if (result == CUDA_ERROR_INVALID_HANDLE)
    BERTH_RETURN_IF_ERROR(context_->CheckOwns(target));
  return api().Check(result, "cuEventRecord");
}

absl::Status CudaEvent::RecordForFences(CUstream stream) {
  // If a fence still uses the previous record, create a new event.
  if (for_fences_.use_count() != 1) {
    BERTH_ASSIGN_OR_RETURN(for_fences_, FenceEvent::Create(context_));
  }
  return for_fences_->Record(stream);
}

absl::StatusOr<bool> CudaEvent::Query() {
  const ContextScope scope(*context_);
  return api().IsDone(api().cuEventQuery(event_), "cuEventQuery");
}

absl::Status CudaEvent::Synchronize() {
  const ContextScope scope(*context_);
  return api().Check(api().cuEventSynchronize(event_), "cuEventSynchronize");
}

absl::StatusOr<absl::Duration> CudaEvent::Since(backend::Event& start) {
  // cuEventElapsedTime can miss an error that cuEventQuery reports.
  BERTH_RETURN_IF_ERROR(Query().status());
  const ContextScope scope(*context_);
  float milliseconds = 0;
  const CUresult result = api().cuEventElapsedTime(
      &milliseconds, static_cast<CUevent>(start.handle()), event_);
  if (result == CUDA_ERROR_NOT_READY || result == CUDA_ERROR_INVALID_HANDLE) {
    return absl::FailedPreconditionError(
        "both events must have been recorded, and reached");
  }
  BERTH_RETURN_IF_ERROR(api().Check(result, "cuEventElapsedTime"));
  return absl::Milliseconds(milliseconds);
}

}  // namespace berth::internal::cuda
