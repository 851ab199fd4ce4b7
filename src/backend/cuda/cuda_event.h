#ifndef BERTH_BACKEND_CUDA_CUDA_EVENT_H_
#define BERTH_BACKEND_CUDA_CUDA_EVENT_H_

#include <atomic>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/cuda_fence.h"

namespace berth::internal::cuda {

class CudaEvent final : public backend::Event {
 public:
  // Returns a fence for the latest record of `event`, using no extra stream.
  // Null unless `event` belongs to a CudaEvent that only Berth has recorded.
  static std::unique_ptr<Fence> FenceOf(CUevent event);

  CudaEvent(std::shared_ptr<const Context> context, CUevent event);
  ~CudaEvent() override;

  void* handle() const override { return event_; }
  absl::Status Record(StreamView stream) override;
  absl::StatusOr<bool> Query() override;
  absl::Status Synchronize() override;
  absl::StatusOr<absl::Duration> Since(backend::Event& start) override;
  void OnHandleTaken() override { handle_taken_ = true; }

 private:
  const DriverApi& api() const { return context_->api(); }
  // Needs `mutex_` and a ContextScope.
  absl::Status RecordForFences(CUstream stream);

  const std::shared_ptr<const Context> context_;
  CUevent_st* const event_;
  std::atomic<bool> handle_taken_ = false;
  std::mutex mutex_;
  // A private event recorded with `event_`, for fences to poll. May be null.
  std::shared_ptr<FenceEvent> for_fences_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_EVENT_H_
