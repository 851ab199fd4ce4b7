#include "bench/checkpoint/model_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/measure.h"
#include "core/descriptors.h"
#include "core/status_macros.h"
#include "workload/payload.h"

namespace berth::bench {
namespace {

std::string TensorName(size_t number) {
  return absl::StrCat("model.layers.", number, ".weight");
}

absl::Status WriteWhole(const FileDescriptor& file,
                        std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file.get(), bytes.data(), bytes.size());
    if (written < 0)
      return internal::FileError(errno, "cannot write a checkpoint");
    bytes = bytes.subspan(written);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelFile> ModelFile::Write(Shape shape) {
  std::string path = std::filesystem::temp_directory_path() / "berth-XXXXXX";
  FileDescriptor file(mkstemp(path.data()));
  if (file.get() < 0) return internal::FileError(errno, path);
  unlink(path.c_str());

  std::string json;
  for (size_t i = 0; i < shape.tensors; ++i) {
    absl::StrAppendFormat(
        &json,
        R"(%s"%s":{"dtype":"U8","shape":[%d,%d],"data_offsets":[%d,%d]})",
        i == 0 ? "{" : ",", TensorName(i), shape.rows, shape.columns,
        i * shape.tensor_bytes(), (i + 1) * shape.tensor_bytes());
  }
  json += "}";
  const uint64_t length = json.size();
  BERTH_RETURN_IF_ERROR(WriteWhole(file, std::as_bytes(std::span(&length, 1))));
  BERTH_RETURN_IF_ERROR(WriteWhole(file, std::as_bytes(std::span(json))));
  std::vector<std::byte> tensor(shape.tensor_bytes());
  for (size_t i = 0; i < shape.tensors; ++i) {
    workload::FillPayload(i, 0, tensor);
    BERTH_RETURN_IF_ERROR(WriteWhole(file, tensor));
  }
  // Otherwise the kernel would write the file back during the measurements.
  if (fsync(file.get()) != 0) return internal::FileError(errno, path);
  return ModelFile(shape, std::move(file), sizeof(length) + length);
}

absl::Status ModelFile::Read(uint64_t offset, std::span<std::byte> to) const {
  const ssize_t count = pread(file_.get(), to.data(), to.size(),
                              static_cast<off_t>(data_offset_ + offset));
  if (count == std::ssize(to)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("pread returned ", count));
}

absl::StatusOr<double> ModelFile::TimeLoad(const Service& service,
                                           const DeviceAccess& access,
                                           int column_shards) const {
  LoadOptions options;
  if (column_shards > 1)
    options.shard = {column_shards - 1, column_shards,
                     [](const auto&) { return 1; }};
  const Stopwatch watch;
  BERTH_ASSIGN_OR_RETURN(
      const Checkpoint checkpoint,
      Checkpoint::Open(absl::StrCat("/proc/self/fd/", file_.get())));
  BERTH_ASSIGN_OR_RETURN(TensorMap model,
                         checkpoint.Load(service, options).Get());
  const double seconds = watch.seconds();

  const size_t width = shape_.columns / column_shards;
  std::vector<std::byte> loaded(shape_.rows * width);
  for (size_t i = 0; i < shape_.tensors; ++i) {
    const DeviceRef<std::byte> tensor = model.at(TensorName(i)).As<std::byte>();
    if (tensor.size() != loaded.size())
      return absl::DataLossError(TensorName(i) + " has the wrong size");
    BERTH_RETURN_IF_ERROR(
        access.Read(loaded.data(), tensor.data(), loaded.size()));
    for (size_t row = 0; row < shape_.rows; ++row) {
      if (workload::FindMismatch(
              i, (row + 1) * shape_.columns - width,
              std::span(loaded).subspan(row * width, width))) {
        return absl::DataLossError(TensorName(i) + " has the wrong bytes");
      }
    }
  }
  // As the baselines do, so that every trial starts with the same free memory.
  model = {};
  BERTH_RETURN_IF_ERROR(service.device(0).EmptyCache().Get());
  return seconds;
}

}  // namespace berth::bench
