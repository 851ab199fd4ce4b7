#ifndef BERTH_BACKEND_CUDA_CUDA_STREAM_H_
#define BERTH_BACKEND_CUDA_CUDA_STREAM_H_

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/host_function.h"
#include "core/worker_pool.h"

namespace berth::internal::cuda {

// The optional features that a GPU's streams may use.
struct StreamFeatures {
  // Null if the uniform fill is off.
  CUfunction uniform_kernel = nullptr;
  bool graphs = false;
};

// A stream for the application's own work.
class CudaStream final : public backend::Stream {
 public:
  static absl::StatusOr<std::shared_ptr<backend::Stream>> Create(
      std::shared_ptr<const Context> context, StreamFeatures features,
      bool high_priority);

  CudaStream(std::shared_ptr<const Context> context, StreamFeatures features,
             CUstream stream, bool owned)
      : context_(std::move(context)),
        features_(features),
        stream_(stream),
        owned_(owned) {}
  ~CudaStream() override;

  void* handle() const override { return stream_; }
  absl::StatusOr<bool> Query() override;
  absl::Status Synchronize() override;
  absl::Status Wait(After after) override;
  absl::Status Call(Task function) override;
  absl::Status FillUniform(const backend::UniformFill& fill) override;
  absl::Status BeginCapture() override;
  absl::StatusOr<std::unique_ptr<backend::Graph>> EndCapture() override;

 private:
  const DriverApi& api() const { return context_->api(); }

  const std::shared_ptr<const Context> context_;
  const StreamFeatures features_;
  CUstream_st* const stream_;
  const bool owned_;
  std::mutex mutex_;
  // Set between BeginCapture and EndCapture: the graph's host functions.
  std::optional<std::deque<HostFunction>> captured_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_STREAM_H_
