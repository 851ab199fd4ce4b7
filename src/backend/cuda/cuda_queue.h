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
  // `kernel` is the copy kernel, or null. `pinned` holds its lists of copies.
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
    // False if cuEventRecord failed. The batch is then done once `stream_` is.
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
  // For each slot, the list of copies (Tiles) that the running kernel reads.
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
