#include "checkpoint/shard_index.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/printable.h"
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

// Keeps the "weight_map" from the JSON parser's events, and ignores all else. A
// parsed document could take many times the file's size.
class ShardIndexParser final : public nlohmann::json::json_sax_t {
 public:
  explicit ShardIndexParser(uint64_t file_bytes) : file_bytes_(file_bytes) {}

  absl::StatusOr<ShardIndex> TakeIndex() {
    BERTH_RETURN_IF_ERROR(status_);
    if (!index_.empty()) return std::move(index_);
    return absl::InvalidArgumentError(
        "the file is JSON, but has no \"weight_map\" of tensors as the index "
        "of "
        "a checkpoint has");
  }

  bool key(std::string& text) override {
    if (depth_ == 1) in_weight_map_ = text == "weight_map";
    tensor_ = std::move(text);
    return true;
  }
  bool string(std::string& text) override {
    if (!in_weight_map_ || depth_ != 2) return true;
    if (!StaysInFolder(text)) return OtherValue(QuoteName(text));
    if (index_.emplace(tensor_, std::filesystem::path(text).lexically_normal())
            .second)
      return true;
    status_ = AboutTensor(tensor_,
                          absl::InvalidArgumentError("the name is repeated"));
    return false;
  }

  bool start_object(size_t /*size*/) override { return Enter("an object"); }
  bool start_array(size_t /*size*/) override {
    // Only an object is a weight map.
    if (depth_ == 1) in_weight_map_ = false;
    return Enter("an array");
  }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }

  bool null() override { return OtherValue("null"); }
  bool boolean(bool /*value*/) override { return OtherValue("a boolean"); }
  bool binary(binary_t& /*value*/) override { return OtherValue("bytes"); }
  bool number_integer(int64_t /*value*/) override {
    return OtherValue("a number");
  }
  bool number_unsigned(uint64_t /*value*/) override {
    return OtherValue("a number");
  }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return OtherValue("a number");
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    status_ = position > file_bytes_
                  ? CutShortError("its JSON to end", position, file_bytes_)
                  : absl::InvalidArgumentError(absl::StrCat(
                        "the index is not valid JSON, at byte ", position));
    return false;
  }

 private:
  bool Enter(absl::string_view value) {
    const bool allowed = OtherValue(value);
    ++depth_;
    return allowed;
  }
  bool Leave() {
    --depth_;
    return true;
  }

  // Handles any value but a valid file name. In the weight map that is an
  // error, and this returns false to stop the parse.
  bool OtherValue(absl::string_view value) {
    if (!in_weight_map_ || depth_ != 2) return true;
    status_ = AboutTensor(
        tensor_, absl::InvalidArgumentError(absl::StrCat(
                     "the index gives ", value,
                     ", and may name only a file inside its own folder")));
    return false;
  }

  const uint64_t file_bytes_;
  ShardIndex index_;
  absl::Status status_;
  // How many objects and arrays are open.
  size_t depth_ = 0;
  bool in_weight_map_ = false;
  // The latest key.
  std::string tensor_;
};

}  // namespace

absl::StatusOr<ShardIndex> ReadShardIndex(const CheckpointFile& file) {
  if (file.version.bytes > kMaxHeaderBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("an index may have %d bytes, and this one has %d",
                        kMaxHeaderBytes, file.version.bytes));
  }
  std::string text(file.version.bytes, '\0');
  BERTH_RETURN_IF_ERROR(
      file.block().ReadAt(0, std::as_writable_bytes(std::span(text))));
  ShardIndexParser parser(text.size());
  nlohmann::json::sax_parse(text, &parser);
  return parser.TakeIndex();
}

}  // namespace berth::internal
