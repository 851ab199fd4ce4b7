// The host's side of the copy kernel.

#ifndef BERTH_BACKEND_CUDA_COPY_KERNEL_H_
#define BERTH_BACKEND_CUDA_COPY_KERNEL_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "backend/copy_queue.h"
#include "backend/cuda/context.h"
#include "backend/cuda/copy_kernel_body.h"

namespace berth::internal::cuda {

// The kernel, loaded into one context. Thread-safe. Loading waits for every
// running kernel, and unloading may too, so it stays until the context goes.
class CopyKernel {
 public:
  // The most tiles that a batch makes: each piece can add a short one at each
  // end.
  static constexpr size_t kMaxTiles =
      Batch::kMaxKernelBytes / kTileBytes + 2 * Batch::kMaxKernelPieces;

  static absl::StatusOr<std::shared_ptr<const CopyKernel>> Load(
      const std::shared_ptr<const Context>& context);

  explicit CopyKernel(std::shared_ptr<const Context> context)
      : context_(std::move(context)) {}

  // Call it inside a Scope. `table` is pinned memory for kMaxTiles, and stays
  // in use until the launch has finished.
  CUresult Launch(std::span<const Piece> pieces, Tile* table,
                  CUstream stream) const;

 private:
  const std::shared_ptr<const Context> context_;
  CUfunction function_ = nullptr;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_COPY_KERNEL_H_
