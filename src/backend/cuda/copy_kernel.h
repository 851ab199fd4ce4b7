// The host's side of the copy kernel.

#ifndef BERTH_BACKEND_CUDA_COPY_KERNEL_H_
#define BERTH_BACKEND_CUDA_COPY_KERNEL_H_

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/copy_kernel_body.h"

namespace berth::internal::cuda {

// Launches Berth's many-small-copies kernel in one context. Thread-safe.
class CopyKernel {
 public:
  // The most tiles in a batch: each piece can add a short tile at each end.
  static constexpr size_t kMaxTiles =
      Batch::kMaxKernelBytes / kTileBytes + 2 * Batch::kMaxKernelPieces;

  CopyKernel(std::shared_ptr<const Context> context, CUfunction function)
      : context_(std::move(context)), function_(function) {}

  // Needs a ContextScope. `table` is pinned memory for kMaxTiles tiles, which
  // the kernel reads until it finishes.
  CUresult Launch(std::span<const Piece> pieces, Tile* table,
                  CUstream stream) const;

 private:
  const std::shared_ptr<const Context> context_;
  CUfunc_st* const function_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_COPY_KERNEL_H_
