// SaveCheckpoint: copies the tensors to a temporary file, then writes the
// header, syncs the file and renames it.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "berth/checkpoint.h"
#include "checkpoint/checkpoint_request.h"
#include "checkpoint/element_types.h"
#include "checkpoint/safetensors.h"
#include "core/size.h"
#include "core/temporary_file.h"
#include "service/access.h"
#include "service/copy.h"

namespace berth::internal {
namespace {

using NamedTensor = TensorMap::value_type;

absl::Status CheckCanSave(const Runtime& runtime, const NamedTensor& named) {
  const auto& [name, tensor] = named;
  BERTH_RETURN_IF_ERROR(tensor.status());
  BERTH_RETURN_IF_ERROR(runtime.planner().CheckOwner(
      *ViewOf(tensor.As<const std::byte>()).block(), "buffer"));
  if (name == kSafetensorsMetadataKey)
    return absl::InvalidArgumentError("safetensors reserves that name");
  if (FindElementType(tensor.dtype())->in_safetensors) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("safetensors has no dtype ", tensor.dtype()));
}

// Puts the widest types first. The header's length is a multiple of 8, so every
// tensor is then aligned for a reader that maps the file.
std::vector<const NamedTensor*> InFileOrder(const TensorMap& tensors) {
  std::vector<const NamedTensor*> sorted;
  for (const NamedTensor& tensor : tensors) sorted.push_back(&tensor);
  std::ranges::stable_sort(
      sorted, std::greater(), [](const NamedTensor* named) {
        const ElementType& type = *FindElementType(named->second.dtype());
        return type.block_bytes / type.block_elements;
      });
  return sorted;
}

// The bytes that precede the tensors in the file.
absl::StatusOr<std::string> MakeSafetensorsHeader(
    const std::vector<const NamedTensor*>& tensors,
    const std::map<std::string, std::string>& metadata) {
  nlohmann::json entries = nlohmann::json::object();
  if (!metadata.empty()) entries[kSafetensorsMetadataKey] = metadata;
  uint64_t offset = 0;
  for (const NamedTensor* named : tensors) {
    const auto& [name, tensor] = *named;
    entries[name] = {{"dtype", tensor.dtype()},
                     {"shape", tensor.shape()},
                     {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string json;
  try {
    json = entries.dump();
  } catch (const nlohmann::json::type_error& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("names and metadata must be UTF-8: ", error.what()));
  }
  const uint64_t length = RoundUp(json.size(), sizeof(uint64_t));
  if (length > kMaxHeaderBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the header would have %d bytes, and safetensors allows %d", length,
        kMaxHeaderBytes));
  }
  json.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) +
         json;
}

class SaveRequest final : public CheckpointRequest<void> {
 public:
  SaveRequest(const Runtime& runtime, AdmissionLimiter::Permit permit,
              TemporaryFile file, std::string header)
      : CheckpointRequest(runtime, std::move(permit)),
        file_(std::move(file)),
        header_(std::move(header)) {}

  // Sends one list, so that all the tensors are read as of the call.
  void Start(const std::vector<const NamedTensor*>& tensors) {
    const FileRange<std::byte> whole(file_->view());
    CopyList list;
    uint64_t offset = header_.size();
    for (const NamedTensor* named : tensors) {
      const Tensor& tensor = named->second;
      list.Add(whole.Slice(offset, tensor.bytes()),
               tensor.As<const std::byte>());
      offset += tensor.bytes();
    }
    ContinueAfter(SendCopyList(&runtime(), std::move(list), {}),
                  [this](absl::Status status) {
                    if (status.ok()) status = Commit();
                    status = AboutPath(file_->block().path(), status);
                    file_.reset();
                    Finish(std::move(status));
                  });
  }

 private:
  // The header goes last, so a file left by a crash cannot be read as whole.
  absl::Status Commit() {
    if (cancelled()) return absl::CancelledError("the save was cancelled");
    const AdmissionLimiter::Permit delays_shutdown =
        runtime().syncing_saves().Enter();
    BERTH_RETURN_IF_ERROR(
        file_->block().WriteAt(0, std::as_bytes(std::span(header_))));
    return file_->Commit();
  }

  std::optional<TemporaryFile> file_;
  const std::string header_;
};

absl::StatusOr<StatePtr<void>> SendSave(
    const Runtime& runtime, const std::filesystem::path& path,
    const TensorMap& tensors,
    const std::map<std::string, std::string>& metadata) {
  BERTH_ASSIGN_OR_RETURN(AdmissionLimiter::Permit permit,
                         AdmitCheckpointRequest(runtime));
  for (const NamedTensor& tensor : tensors) {
    const absl::Status status = CheckCanSave(runtime, tensor);
    if (!status.ok())
      return Annotate(AboutTensor(tensor.first, status), path.string());
  }
  const std::vector<const NamedTensor*> sorted = InFileOrder(tensors);
  absl::StatusOr<std::string> header = MakeSafetensorsHeader(sorted, metadata);
  if (!header.ok()) return Annotate(header.status(), path.string());
  BERTH_ASSIGN_OR_RETURN(TemporaryFile file, TemporaryFile::Create(path));
  auto save = MakeRef<SaveRequest>(runtime, std::move(permit), std::move(file),
                                   *std::move(header));
  save->Start(sorted);
  return StatePtr<void>(std::move(save));
}

}  // namespace
}  // namespace berth::internal

namespace berth {

Future<void> SaveCheckpoint(
    const Service& service, const std::filesystem::path& path,
    const TensorMap& tensors,
    const std::map<std::string, std::string>& metadata) {
  return Future<void>(internal::SendOrRefuse<void>(
      internal::Access::RuntimeOf(service),
      [&](const internal::Runtime& runtime) {
        return internal::SendSave(runtime, path, tensors, metadata);
      }));
}

}  // namespace berth
