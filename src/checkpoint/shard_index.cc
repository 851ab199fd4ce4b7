#include "checkpoint/shard_index.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// Checks the name alone. The file itself may be a symbolic link to anywhere, as
// every file in Hugging Face's cache is.
bool StaysInFolder(const std::string& name) {
  const std::filesystem::path path(name);
  return !name.empty() && !absl::StrContains(name, '\0') &&
         path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

absl::StatusOr<nlohmann::json> ReadJsonFile(const CheckpointFile& file) {
  if (file.version.bytes > kMaxHeaderBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("an index may have %d bytes, and this one has %d",
                        kMaxHeaderBytes, file.version.bytes));
  }
  std::string text(file.version.bytes, '\0');
  BERTH_RETURN_IF_ERROR(
      file.block().ReadAt(0, std::as_writable_bytes(std::span(text))));
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size())
      return CutShortError("its JSON to end", error.byte, text.size());
    return absl::InvalidArgumentError(
        absl::StrCat("the index is not valid JSON, at byte ", error.byte));
  } catch (const nlohmann::json::out_of_range&) {
    return absl::InvalidArgumentError("the index has a number that overflows");
  }
}

}  // namespace

absl::StatusOr<ShardIndex> ReadShardIndex(const CheckpointFile& file) {
  BERTH_ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonFile(file));
  const auto weight_map = json.find("weight_map");
  if (weight_map == json.end() || !weight_map->is_object()) {
    return absl::InvalidArgumentError(
        "the file is JSON, but has no \"weight_map\" object as the index of a "
        "checkpoint has");
  }
  ShardIndex index;
  for (const auto& [tensor, shard] : weight_map->items()) {
    const auto* const name = shard.get_ptr<const std::string*>();
    if (name == nullptr || !StaysInFolder(*name)) {
      return AboutTensor(
          tensor, absl::InvalidArgumentError(absl::StrCat(
                      "the index gives ",
                      name == nullptr ? shard.type_name() : QuoteName(*name),
                      ", and may name only a file inside its own folder")));
    }
    index.emplace_hint(index.end(), tensor,
                       std::filesystem::path(*name).lexically_normal());
  }
  return index;
}

}  // namespace berth::internal
