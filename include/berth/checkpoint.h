// Loads safetensors and GGUF checkpoints onto devices, and saves safetensors.

#ifndef BERTH_CHECKPOINT_H_
#define BERTH_CHECKPOINT_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/future.h"
#include "berth/options.h"
#include "berth/service.h"     // IWYU pragma: export
#include "berth/tensor_map.h"  // IWYU pragma: export

namespace berth {

namespace internal {
struct CheckpointContents;
}  // namespace internal

// A tensor as a checkpoint's header describes it.
struct TensorInfo {
  std::string name = {};
  // The format's own name for the element type, such as "F32", "BF16" or
  // "Q4_K". The two formats use the same names for the types that they share.
  std::string dtype = {};
  // In elements, outermost dimension first, for GGUF too. Empty for a scalar.
  std::vector<int64_t> shape = {};
  uint64_t bytes = 0;
};

// One rank's part of a tensor-parallel model.
struct Shard {
  int rank = 0;
  int world_size = 1;
  // The axis along which to slice a tensor, or std::nullopt to load all of it.
  // A negative axis counts from the last. The slices have the sizes that
  // torch.tensor_split gives. A quantised block cannot be sliced.
  std::function<std::optional<int>(const std::string& name)> axis = nullptr;
};

// `filter` and `shard.axis` are called only during Checkpoint::Load.
struct LoadOptions {
  AllocateOptions allocate = {};
  // Whether to load a tensor. If null, every tensor is loaded.
  std::function<bool(const std::string& name)> filter = nullptr;
  Shard shard = {};
  // Whether a model that fits on no single device may be divided. It then goes
  // on the fewest devices that hold it, in the natural order of its tensors'
  // names ("layers.2" before "layers.10"), with each layer on one device.
  bool split = false;
  // Called as bytes arrive on the devices, on one of Berth's threads, one call
  // at a time and never after the reply. On success the last call has
  // `loaded_bytes` equal to `total_bytes`. An exception fails the load.
  std::function<void(uint64_t loaded_bytes, uint64_t total_bytes)> on_progress =
      nullptr;
};

// The headers of a checkpoint, whose files it keeps open. Cheap to copy, and
// thread-safe.
class Checkpoint {
 public:
  // Reads and checks the headers, on the calling thread. `path` is one of:
  //   - a .safetensors file, or a .safetensors.index.json;
  //   - a GGUF file, or any part of a split one;
  //   - a folder with one of those, or a model's folder in Hugging Face's
  //   cache.
  // Errors name the file: NotFound if it is missing, DataLoss if it is cut
  // short, and InvalidArgument if it is malformed or of another format.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path);

  // Copies only, so that a Checkpoint is never left empty.
  Checkpoint(const Checkpoint&) = default;
  Checkpoint& operator=(const Checkpoint&) = default;

  // In the order in which they are stored.
  const std::vector<TensorInfo>& tensors() const;
  // The `__metadata__` of safetensors, or GGUF's key-value pairs. A GGUF value
  // that is not a string is given as JSON.
  const std::map<std::string, std::string>& metadata() const;

  // Loads all the selected tensors or, on any failure or a cancel, leaves
  // nothing allocated. Makes one allocation on each device that it uses, in
  // which every tensor is aligned to 256 bytes. The allocation is freed when
  // the last of its tensors is dropped. Fails as Allocate and Copy do, and with
  // DataLoss if a file has been written since Open. The request does not need
  // this object to stay alive.
  //
  // With AllocationKind::kSpillable, pages that have not been written need no
  // host copy: they are read from the files again. If a file has changed by
  // then, the request that needs those pages gives DataLoss.
  Future<TensorMap> Load(const Service& service,
                         const LoadOptions& options = {}) const;

 private:
  explicit Checkpoint(
      std::shared_ptr<const internal::CheckpointContents> contents)
      : contents_(std::move(contents)) {}

  std::shared_ptr<const internal::CheckpointContents> contents_;
};

// Writes `tensors` to a safetensors file, as they are after the copies that
// were requested before this call. The file gets its name only once it is whole
// and synced, so a failure or a cancel leaves an earlier file at `path` as it
// was. InvalidArgument for a dtype that only GGUF has.
Future<void> SaveCheckpoint(
    const Service& service, const std::filesystem::path& path,
    const TensorMap& tensors,
    const std::map<std::string, std::string>& metadata = {});

}  // namespace berth

#endif  // BERTH_CHECKPOINT_H_
