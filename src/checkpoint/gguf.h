// A GGUF file has a magic number and a version, typed key-value pairs, a
// description of each tensor, and then the tensors' bytes, each aligned.

#ifndef BERTH_CHECKPOINT_GGUF_H_
#define BERTH_CHECKPOINT_GGUF_H_

#include "absl/status/statusor.h"
#include "checkpoint/header.h"

namespace berth::internal {

inline constexpr char kGgufMagic[] = "GGUF";

// `file` must start with kGgufMagic.
absl::StatusOr<FileHeader> ReadGgufHeader(const CheckpointFile& file);

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_GGUF_H_
