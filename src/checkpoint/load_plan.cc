#include "checkpoint/load_plan.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

#include "absl/strings/str_format.h"
#include "checkpoint/element_types.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

absl::Status CheckShard(const Shard& shard) {
  if (shard.rank < 0 || shard.rank >= shard.world_size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the shard's rank is %d, and must be at least 0 and below its world "
        "size of %d",
        shard.rank, shard.world_size));
  }
  if (shard.world_size > 1 && shard.axis == nullptr) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the shard has a world size of %d, but no axis function",
        shard.world_size));
  }
  return absl::OkStatus();
}

// Narrows `tensor`, which is whole, to the shard's slice along `axis`.
absl::Status SliceTensor(const Shard& shard, int axis, PlannedTensor& tensor) {
  std::vector<int64_t>& shape = tensor.shape;
  const ElementType& type = *FindElementType(tensor.info->dtype);
  if (axis < -std::ssize(shape) || axis >= std::ssize(shape)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s has no axis %d", DescribeShape(type, shape), axis));
  }
  const auto sliced = (axis < 0 ? shape.end() : shape.begin()) + axis;
  const int64_t length = *sliced;
  // As in torch.tensor_split, the first ranks each get one of the remainder.
  const int64_t share = length / shard.world_size;
  const int64_t remainder = length % shard.world_size;
  const int64_t first =
      shard.rank * share + std::min<int64_t>(shard.rank, remainder);
  *sliced = share + (shard.rank < remainder ? 1 : 0);
  if (tensor.bytes() == 0 || *sliced == length) return absl::OkStatus();

  // The elements from one index of the axis to the next.
  const int64_t step =
      std::reduce(sliced + 1, shape.end(), int64_t{1}, std::multiplies());
  for (const int64_t index : {first, first + *sliced, length}) {
    if (index * step % type.block_elements == 0) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot slice %s at index %d of axis %d, as that is inside a block of "
        "%d elements",
        DescribeShape(type, tensor.info->shape), index, axis,
        type.block_elements));
  }
  const auto bytes_before = [&](int64_t index) {
    return index * step / type.block_elements * type.block_bytes;
  };
  tensor.file_offset += bytes_before(first);
  tensor.row_bytes = bytes_before(*sliced);
  tensor.pitch = bytes_before(length);
  tensor.rows = tensor.info->bytes / tensor.pitch;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<PlannedTensor>> SelectTensors(
    const CheckpointContents& contents, const LoadOptions& options) {
  const Shard& shard = options.shard;
  BERTH_RETURN_IF_ERROR(CheckShard(shard));
  std::vector<PlannedTensor> tensors;
  tensors.reserve(contents.tensors.size());
  for (size_t i = 0; i < contents.tensors.size(); ++i) {
    const TensorInfo& info = contents.tensors[i];
    if (options.filter != nullptr && !options.filter(info.name)) continue;
    tensors.push_back({.info = &info,
                       .shape = info.shape,
                       .file = contents.locations[i].file,
                       .file_offset = contents.locations[i].offset,
                       .row_bytes = info.bytes});
    if (shard.axis == nullptr) continue;
    if (const std::optional<int> axis = shard.axis(info.name)) {
      BERTH_RETURN_IF_ERROR(
          AboutTensor(info.name, SliceTensor(shard, *axis, tensors.back())));
    }
  }
  return tensors;
}

std::vector<uint64_t> LayOutTensors(std::vector<PlannedTensor>& tensors) {
  std::vector<uint64_t> sizes = {0};
  for (PlannedTensor& tensor : tensors) {
    if (tensor.buffer >= sizes.size()) sizes.resize(tensor.buffer + 1);
    tensor.buffer_offset = sizes[tensor.buffer];
    sizes[tensor.buffer] += tensor.padded_bytes();
  }
  return sizes;
}

}  // namespace berth::internal
