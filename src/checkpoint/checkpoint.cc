// Checkpoint::Open: recognises each file's format, and joins the headers of a
// checkpoint that has several files.

#include "berth/checkpoint.h"

#include <fcntl.h>

#include <algorithm>
#include <set>
#include <system_error>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "checkpoint/find_checkpoint.h"
#include "checkpoint/gguf.h"
#include "checkpoint/header.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_index.h"
#include "core/errors.h"
#include "core/printable.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

enum class FileFormat : uint8_t { kSafetensors, kGguf, kShardIndex };

// Tells the format from a file's first bytes, or says what else the file is.
absl::StatusOr<FileFormat> RecogniseFormat(const CheckpointFile& file) {
  // The length of the header, and the brace that starts it.
  constexpr size_t kSafetensorsStart = 9;
  std::string start(std::min<uint64_t>(file.version.bytes, 32), '\0');
  BERTH_RETURN_IF_ERROR(
      file.block().ReadAt(0, std::as_writable_bytes(std::span(start))));
  if (start.starts_with(kGgufMagic)) return FileFormat::kGguf;
  if (start.starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError(
        "this is a Git LFS pointer, not the file itself: run `git lfs pull`");
  }
  if (absl::EndsWithIgnoreCase(file.block().path(), ".json"))
    return FileFormat::kShardIndex;
  if (start.size() < kSafetensorsStart)
    return CutShortError("any header", kSafetensorsStart, start.size());
  // Before the test for a pickle, as a header's length can start like one.
  if (absl::StartsWith(absl::StripLeadingAsciiWhitespace(start.substr(8)), "{"))
    return FileFormat::kSafetensors;
  // torch.save writes a zip archive, or before PyTorch 1.6 a bare pickle.
  if (start.starts_with("PK\3\4") ||
      (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    return absl::InvalidArgumentError(
        "this is a Python pickle or a zip archive, as torch.save writes. "
        "Reading a pickle can run any code, so convert it to safetensors");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("this is neither safetensors nor GGUF: it starts with \"",
                   absl::CHexEscape(start), "\""));
}

template <typename T>
absl::StatusOr<T> AboutFile(const CheckpointFile& file,
                            absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return AboutPath(file.block().path(), result.status());
}

struct RecognisedFile {
  CheckpointFile file;
  FileFormat format;
};

absl::StatusOr<RecognisedFile> OpenAndRecognise(const std::string& path) {
  absl::StatusOr<View> view = FileBlock::Open(path, O_RDONLY);
  if (absl::IsNotFound(view.status())) {
    std::error_code error;
    const std::string linked = std::filesystem::read_symlink(path, error);
    if (!error) {
      return absl::NotFoundError(absl::StrCat(
          path, ": this is a symbolic link to ", linked, ", which is missing"));
    }
  }
  CheckpointFile file = {};
  BERTH_ASSIGN_OR_RETURN(file.view, std::move(view));
  BERTH_ASSIGN_OR_RETURN(file.version, file.block().ReadVersion());
  BERTH_ASSIGN_OR_RETURN(const FileFormat format,
                         AboutFile(file, RecogniseFormat(file)));
  return RecognisedFile{std::move(file), format};
}

absl::StatusOr<FileHeader> ReadHeader(const RecognisedFile& opened) {
  const auto& [file, format] = opened;
  if (format == FileFormat::kShardIndex) {
    return absl::InvalidArgumentError(
        absl::StrCat(file.block().path(), " is JSON, and cannot be a shard"));
  }
  return AboutFile(file, format == FileFormat::kGguf
                             ? ReadGgufHeader(file)
                             : ReadSafetensorsHeader(file));
}

// Where two files have the same metadata key, the earlier file's value stays.
void AddFile(CheckpointFile file, FileHeader header,
             CheckpointContents& contents) {
  for (StoredTensor& tensor : header.tensors) {
    contents.tensors.push_back(std::move(tensor.info));
    contents.locations.push_back({contents.files.size(), tensor.offset});
  }
  contents.metadata.merge(header.metadata);
  contents.files.push_back(std::move(file));
}

// As OpenAndRecognise, for one file of the several that `whole` stands for.
absl::StatusOr<RecognisedFile> OpenShard(const std::string& path,
                                         const CheckpointFile& whole) {
  absl::StatusOr<RecognisedFile> shard = OpenAndRecognise(path);
  if (!absl::IsNotFound(shard.status())) return shard;
  return Annotate(
      shard.status(),
      absl::StrCat("a shard of ", whole.block().path(), " is missing"));
}

absl::Status AddIndexedFiles(const CheckpointFile& index_file,
                             CheckpointContents& contents) {
  BERTH_ASSIGN_OR_RETURN(const ShardIndex index,
                         AboutFile(index_file, ReadShardIndex(index_file)));
  const std::filesystem::path index_path = index_file.block().path();
  // For each file, the tensors that the index lists and that are yet to be
  // seen.
  std::map<std::string, std::set<std::string_view>> expected;
  for (const auto& [tensor, file] : index) expected[file].insert(tensor);

  for (auto& [name, missing] : expected) {
    const std::string path = index_path.parent_path() / name;
    BERTH_ASSIGN_OR_RETURN(RecognisedFile shard, OpenShard(path, index_file));
    BERTH_ASSIGN_OR_RETURN(FileHeader header, ReadHeader(shard));
    for (const StoredTensor& tensor : header.tensors)
      missing.erase(tensor.info.name);
    if (!missing.empty()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s does not have tensor %s, though %s says that it does", path,
          QuoteName(std::string{*missing.begin()}), index_path.string()));
    }
    AddFile(std::move(shard.file), std::move(header), contents);
  }
  return absl::OkStatus();
}

std::string MetadataOr(const FileHeader& header, const char* key,
                       const std::string& otherwise) {
  const auto found = header.metadata.find(key);
  return found == header.metadata.end() ? otherwise : found->second;
}

// Adds every part of the split GGUF checkpoint that `any_part` belongs to.
absl::Status AddGgufParts(const CheckpointFile& any_part,
                          const std::string& part_count,
                          CheckpointContents& contents) {
  const std::optional<PartName> name = PartName::Parse(any_part.block().path());
  if (!name) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has a split.count of %s, but is not named like "
        "model-00001-of-00002.gguf, so its other parts cannot be found",
        any_part.block().path(), QuoteName(part_count)));
  }
  for (int part = 1; part <= name->count; ++part) {
    const std::string path = name->PathOf(part);
    BERTH_ASSIGN_OR_RETURN(RecognisedFile shard, OpenShard(path, any_part));
    BERTH_ASSIGN_OR_RETURN(FileHeader header, ReadHeader(shard));
    const std::string number = MetadataOr(header, "split.no", "");
    const std::string count = MetadataOr(header, "split.count", "");
    if (number != absl::StrCat(part - 1) ||
        count != absl::StrCat(name->count)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s has split.no %s and split.count %s, where its name implies %d "
          "and "
          "%d",
          path, QuoteName(number), QuoteName(count), part - 1, name->count));
    }
    AddFile(std::move(shard.file), std::move(header), contents);
  }
  const auto total = contents.metadata.find("split.tensors.count");
  if (total == contents.metadata.end() ||
      total->second == absl::StrCat(contents.tensors.size())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s has a split.tensors.count of %s, but its parts have %d tensors",
      name->PathOf(1), QuoteName(total->second), contents.tensors.size()));
}

absl::Status AddFiles(const std::string& path, CheckpointContents& contents) {
  BERTH_ASSIGN_OR_RETURN(RecognisedFile first, OpenAndRecognise(path));
  if (first.format == FileFormat::kShardIndex)
    return AddIndexedFiles(first.file, contents);
  BERTH_ASSIGN_OR_RETURN(FileHeader header, ReadHeader(first));
  // Without the key, trust the name, so that one part never passes for a whole
  // model. llama.cpp sets split.count to 0 when it merges parts into one file.
  const std::optional<PartName> name = PartName::Parse(path);
  const std::string parts =
      MetadataOr(header, "split.count", absl::StrCat(name ? name->count : 1));
  if (first.format == FileFormat::kGguf && parts != "0" && parts != "1")
    return AddGgufParts(first.file, parts, contents);
  AddFile(std::move(first.file), std::move(header), contents);
  return absl::OkStatus();
}

absl::Status CheckNamesDiffer(const CheckpointContents& contents) {
  absl::flat_hash_map<absl::string_view, size_t> file_of;
  file_of.reserve(contents.tensors.size());
  for (size_t i = 0; i < contents.tensors.size(); ++i) {
    const std::string& name = contents.tensors[i].name;
    const size_t file = contents.locations[i].file;
    const auto [earlier, is_new] = file_of.emplace(name, file);
    if (is_new) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: the tensor name %s is repeated; %s has it already",
                        contents.files[file].block().path(), QuoteName(name),
                        earlier->second == file
                            ? "this file"
                            : contents.files[earlier->second].block().path()));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace berth::internal

namespace berth {

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& path) {
  auto contents = std::make_shared<internal::CheckpointContents>();
  contents->path = path;
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path file,
                         internal::FindCheckpointFile(path));
  BERTH_RETURN_IF_ERROR(internal::AddFiles(file, *contents));
  BERTH_RETURN_IF_ERROR(internal::CheckNamesDiffer(*contents));
  return Checkpoint(std::move(contents));
}

const std::vector<TensorInfo>& Checkpoint::tensors() const {
  return contents_->tensors;
}

const std::map<std::string, std::string>& Checkpoint::metadata() const {
  return contents_->metadata;
}

}  // namespace berth
