#ifndef BERTH_BACKEND_CUDA_CUDA_QUEUE_H_
#define BERTH_BACKEND_CUDA_CUDA_QUEUE_H_

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"

namespace berth::internal::cuda {

// A CopyQueue on one CUDA stream, which records an event after each batch.
class CudaQueue final : public CopyQueue {
 public:
  // `kernel` is the copy kernel, or null. Its tile tables come from `pinned`.
  static absl::StatusOr<std::unique_ptr<CopyQueue>> Create(
      std::shared_ptr<const Context> context, bool batch_call,
      CUfunction kernel, MemorySource& pinned);

  CudaQueue(std::shared_ptr<const Context> context, bool batch_call,
            CUfunction kernel)
      : context_(std::move(context)),
        batch_call_(batch_call),
        kernel_(kernel) {}
  ~CudaQueue() override;

  absl::Status Submit(const Batch& batch) override;
  absl::StatusOr<size_t> Retire() override;
  std::optional<StreamView> stream() const override { return stream_; }

 private:
  struct Slot {
    CUevent event = nullptr;
    // If recording failed, only an idle stream shows that the batch is done.
    bool recorded = false;
  };

  const DriverApi& api() const { return context_->api(); }
  absl::Status Open(MemorySource& pinned);
  absl::Status Issue(const Batch& batch, size_t slot);
  CUresult IssueKernel(std::span<const Piece> pieces, size_t slot);
  CUresult IssueBatchCall(std::span<const Piece> pieces);
  absl::Status IssueOne(const Batch& batch, const Piece& piece);

  const std::shared_ptr<const Context> context_;
  const bool batch_call_;
  CUfunc_st* const kernel_;
  // For each slot, a table of tiles that the kernel reads until it finishes.
  std::unique_ptr<Region> tables_;
  CUstream stream_ = nullptr;
  std::array<Slot, kDepth> slots_;
  size_t submitted_ = 0;
  size_t retired_ = 0;
  absl::Status failure_;

  // cuMemcpyBatchAsync's arguments, kept to avoid allocating for each batch.
  std::vector<CUdeviceptr> destinations_;
  std::vector<CUdeviceptr> sources_;
  std::vector<size_t> sizes_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CUDA_QUEUE_H_
