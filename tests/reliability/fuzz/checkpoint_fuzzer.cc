// Fuzzes the safetensors and GGUF readers, and the reader of indexes.

#include <sys/mman.h>

#include <span>

#include "checkpoint/element_types.h"
#include "checkpoint/gguf.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_index.h"
#include "reliability/fuzz/fuzz_target.h"

namespace berth::test {
namespace {

using internal::CheckpointFile;
using internal::FileHeader;

CheckpointFile FileWith(std::span<const std::byte> bytes) {
  CheckpointFile file = {};
  file.view = internal::FileBlock::Adopt(
                  FileDescriptor(memfd_create("input", MFD_CLOEXEC)), "input")
                  .value();
  BERTH_CHECK(file.block().WriteAt(0, bytes).ok());
  file.version = file.block().ReadVersion().value();
  return file;
}

// Unlike other input, a checkpoint can be cut short, and its errors can quote
// two long names.
void CheckReadError(const absl::Status& status) {
  BERTH_CHECK(absl::IsInvalidArgument(status) || absl::IsDataLoss(status));
  BERTH_CHECK(status.message().size() <= 4000);
  BERTH_CHECK(std::none_of(status.message().begin(), status.message().end(),
                           absl::ascii_iscntrl));
}

// A load relies on all of these.
void CheckHeader(const absl::StatusOr<FileHeader>& header,
                 uint64_t file_bytes) {
  if (!header.ok()) return CheckReadError(header.status());
  uint64_t end = 0;
  for (const auto& [info, offset] : header->tensors) {
    BERTH_CHECK(offset >= end && offset <= file_bytes);
    BERTH_CHECK(info.bytes <= file_bytes - offset);
    end = offset + info.bytes;
    const internal::ElementType* type = internal::FindElementType(info.dtype);
    BERTH_CHECK(type != nullptr);
    long double elements = 1;
    for (const int64_t size : info.shape) elements *= size;
    BERTH_CHECK(elements * type->block_bytes ==
                info.bytes * type->block_elements);
  }
}

void CheckIndex(const absl::StatusOr<internal::ShardIndex>& index) {
  if (!index.ok()) return CheckReadError(index.status());
  for (const auto& [tensor, file] : *index)
    BERTH_CHECK(!file.starts_with('/') && !file.starts_with("../") &&
                file != "..");
}

}  // namespace
}  // namespace berth::test

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const berth::internal::CheckpointFile file =
      berth::test::FileWith(std::as_bytes(std::span(data, size)));
  berth::test::CheckHeader(ReadGgufHeader(file), size);
  berth::test::CheckIndex(ReadShardIndex(file));
  // Checkpoint::Open refuses a shorter file before it chooses a reader.
  if (size >= sizeof(uint64_t))
    berth::test::CheckHeader(ReadSafetensorsHeader(file), size);
  return 0;
}
