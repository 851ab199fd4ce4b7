// Decides which bytes of a checkpoint a load reads.

#ifndef BERTH_CHECKPOINT_LOAD_PLAN_H_
#define BERTH_CHECKPOINT_LOAD_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/checkpoint.h"
#include "checkpoint/header.h"
#include "core/size.h"

namespace berth::internal {

inline constexpr uint64_t kTensorAlignment = 256;

// A tensor, or one rank's slice of it, that is to be loaded.
struct PlannedTensor {
  // The whole tensor, in the CheckpointContents.
  const TensorInfo* info = nullptr;
  std::vector<int64_t> shape = {};

  // The source is `rows` rows of `row_bytes`, whose starts are `pitch` apart in
  // file number `file`.
  size_t file = 0;
  uint64_t file_offset = 0;
  uint64_t rows = 1;
  uint64_t row_bytes = 0;
  uint64_t pitch = 0;

  // The destination is contiguous, in the load's allocation number `buffer`.
  size_t buffer = 0;
  uint64_t buffer_offset = 0;

  uint64_t bytes() const { return rows * row_bytes; }
  uint64_t padded_bytes() const { return RoundUp(bytes(), kTensorAlignment); }
};

// Applies the options' filter and shard, and so calls the application's code.
// The tensors are in the checkpoint's order, and all in buffer 0.
absl::StatusOr<std::vector<PlannedTensor>> SelectTensors(
    const CheckpointContents& contents, const LoadOptions& options);

// Sets each tensor's `buffer_offset`, and returns the size of each buffer.
std::vector<uint64_t> LayOutTensors(std::vector<PlannedTensor>& tensors);

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_LOAD_PLAN_H_
