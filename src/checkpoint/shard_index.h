// A model.safetensors.index.json, which says which file has each tensor.

#ifndef BERTH_CHECKPOINT_SHARD_INDEX_H_
#define BERTH_CHECKPOINT_SHARD_INDEX_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/header.h"

namespace berth::internal {

// For each tensor's name, the path of its file within the index's folder.
using ShardIndex = std::map<std::string, std::string>;

// InvalidArgument if the index names a file outside its own folder.
absl::StatusOr<ShardIndex> ReadShardIndex(const CheckpointFile& file);

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_SHARD_INDEX_H_
