#ifndef BERTH_BENCH_CHECKPOINT_MODEL_FILE_H_
#define BERTH_BENCH_CHECKPOINT_MODEL_FILE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bench/device_access.h"
#include "bench/settings.h"
#include "berth/checkpoint.h"
#include "berth/file_descriptor.h"

namespace berth::bench {

// A temporary safetensors file, in the page cache, of matrices of bytes that
// all have one shape. Tensor number i has workload::FillPayload's bytes for i.
class ModelFile {
 public:
  struct Shape {
    size_t tensors;
    size_t rows;
    size_t columns;

    size_t tensor_bytes() const { return rows * columns; }
    size_t bytes() const { return tensors * tensor_bytes(); }
  };

  // 1 GiB in tensors of 16 MiB, or much less under --quick.
  static Shape LargeShape(const Settings& settings) {
    return {settings.Scale<size_t>(64, 2), settings.Scale<size_t>(4096, 256),
            4096};
  }

  static absl::StatusOr<ModelFile> Write(Shape shape);

  const Shape& shape() const { return shape_; }
  // Reads the tensors' bytes from `offset` on, with pread.
  absl::Status Read(uint64_t offset, std::span<std::byte> to) const;

  // The seconds that Checkpoint::Open and Load take, into memory that the
  // service has to get from the driver. Afterwards checks every byte through
  // `access`. With `column_shards` above 1, loads the last column shard.
  absl::StatusOr<double> TimeLoad(const Service& service,
                                  const DeviceAccess& access,
                                  int column_shards = 1) const;

 private:
  ModelFile(Shape shape, FileDescriptor file, uint64_t data_offset)
      : shape_(shape), file_(std::move(file)), data_offset_(data_offset) {}

  Shape shape_;
  // The file has no name, so it is deleted even if the experiment is killed.
  FileDescriptor file_;
  uint64_t data_offset_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_CHECKPOINT_MODEL_FILE_H_
