// A safetensors file is an 8-byte little-endian length, a JSON header of that
// length, and then the tensors' bytes, with no gaps.

#ifndef BERTH_CHECKPOINT_SAFETENSORS_H_
#define BERTH_CHECKPOINT_SAFETENSORS_H_

#include "absl/status/statusor.h"
#include "checkpoint/header.h"

namespace berth::internal {

inline constexpr char kSafetensorsMetadataKey[] = "__metadata__";

absl::StatusOr<FileHeader> ReadSafetensorsHeader(const CheckpointFile& file);

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_SAFETENSORS_H_
