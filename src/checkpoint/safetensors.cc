#include "checkpoint/safetensors.h"

#include <bit>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "checkpoint/element_types.h"
#include "core/printable.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

// Builds a FileHeader from the JSON parser's events. A parsed document would
// take many times the header's size, and would hide a repeated name. Each event
// returns false to stop the parse, after setting status().
class SafetensorsParser final : public nlohmann::json::json_sax_t {
 public:
  // `data_offset` is the position in the file of the byte after the header.
  SafetensorsParser(uint64_t data_offset, FileHeader& header)
      : data_offset_(data_offset), header_(header) {}

  const absl::Status& status() const { return status_; }

  bool key(std::string& text) override {
    if (depth_ == 1)
      name_ = std::move(text);
    else if (depth_ == 2)
      field_ = std::move(text);
    return true;
  }

  bool start_object(size_t /*size*/) override {
    const bool expected = depth_ <= 1 || Unexpected("an object");
    if (++depth_ == 2) entry_ = {};
    return expected;
  }
  bool end_object() override {
    if (--depth_ == 1 && !in_metadata())
      status_ = AboutTensor(name_, AddTensor());
    return status_.ok();
  }

  bool start_array(size_t /*size*/) override {
    if (depth_ == 2 && list() != nullptr && !list()->has_value()) {
      list()->emplace();
    } else if (!Unexpected("an array")) {
      return false;
    }
    ++depth_;
    return true;
  }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && in_metadata()) {
      header_.metadata[field_] = std::move(text);
    } else if (depth_ == 2 && field_ == "dtype" && !entry_.dtype) {
      entry_.dtype = std::move(text);
    } else {
      return Unexpected("a string");
    }
    return true;
  }
  bool number_unsigned(uint64_t number) override {
    if (depth_ != 3 || list() == nullptr) return Unexpected("a number");
    if (number > std::numeric_limits<int64_t>::max())
      return Unexpected(absl::StrCat("the number ", number));
    if ((*list())->size() == kMaxDimensions)
      return Unexpected(absl::StrCat("over ", kMaxDimensions, " numbers"));
    (*list())->push_back(static_cast<int64_t>(number));
    return true;
  }
  bool number_integer(int64_t number) override {
    return Unexpected(absl::StrCat("the number ", number));
  }
  bool number_float(double number, const std::string& /*text*/) override {
    return Unexpected(absl::StrCat("the floating-point number ", number));
  }
  bool null() override {
    return (depth_ == 1 && in_metadata()) || Unexpected("null");
  }
  bool boolean(bool /*value*/) override { return Unexpected("a boolean"); }
  bool binary(binary_t& /*value*/) override { return Unexpected("bytes"); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    status_ = absl::InvalidArgumentError(
        absl::StrCat("the header is not valid JSON, at its byte ", position));
    return false;
  }

 private:
  using Numbers = std::optional<std::vector<int64_t>>;
  // The fields of the tensor that is being read.
  struct Entry {
    std::optional<std::string> dtype;
    Numbers shape;
    Numbers data_offsets;
  };

  bool in_metadata() const { return name_ == kSafetensorsMetadataKey; }

  // The current field, if it should be a list of numbers.
  Numbers* list() {
    if (in_metadata()) return nullptr;
    if (field_ == "shape") return &entry_.shape;
    return field_ == "data_offsets" ? &entry_.data_offsets : nullptr;
  }

  // Handles a value that the format does not allow here. Like the safetensors
  // package, this ignores any field of a tensor that it does not know.
  bool Unexpected(absl::string_view value) {
    if (depth_ >= 2 && !in_metadata() && field_ != "dtype" && list() == nullptr)
      return true;
    std::string place = "the header";
    if (depth_ >= 1) place = absl::StrCat("the entry for ", QuoteName(name_));
    if (depth_ >= 2) place = absl::StrCat(QuoteName(field_), " of ", place);
    status_ = absl::InvalidArgumentError(
        absl::StrCat(place, " has ", value, " where none is allowed"));
    return false;
  }

  absl::Status AddTensor() {
    if (!entry_.dtype || !entry_.shape || !entry_.data_offsets ||
        entry_.data_offsets->size() != 2) {
      return absl::InvalidArgumentError(
          "a dtype, a shape and two data_offsets are required");
    }
    const ElementType* const type = FindElementType(*entry_.dtype);
    if (type == nullptr || !type->in_safetensors) {
      return absl::InvalidArgumentError(
          absl::StrCat("unknown dtype ", QuoteName(*entry_.dtype)));
    }
    BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                           TensorBytes(*type, *entry_.shape));
    const int64_t begin = entry_.data_offsets->front();
    const int64_t end = entry_.data_offsets->back();
    if (std::cmp_not_equal(end - begin, bytes)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s needs %d bytes, but data_offsets [%d, %d] give it %d",
          DescribeShape(*type, *entry_.shape), bytes, begin, end, end - begin));
    }
    header_.tensors.push_back(
        {{std::move(name_), type->name, *std::move(entry_.shape), bytes},
         data_offset_ + begin});
    return absl::OkStatus();
  }

  const uint64_t data_offset_;
  FileHeader& header_;
  absl::Status status_;
  // How many objects and arrays are open: 1 among the tensors' names, 2 among
  // one tensor's fields, and 3 within a field's array.
  size_t depth_ = 0;
  // The latest keys at depths 1 and 2.
  std::string name_;
  std::string field_;
  Entry entry_;
};

// Checks that the sorted tensors use every byte from `data_offset` on.
absl::Status CheckNoGaps(const std::vector<StoredTensor>& tensors,
                         uint64_t data_offset, uint64_t file_bytes) {
  uint64_t end = data_offset;
  for (const auto& [info, offset] : tensors) {
    if (offset != end) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "there is a hole of %d bytes before tensor %s, at byte %d",
          offset - end, QuoteName(info.name), end));
    }
    end += info.bytes;
  }
  if (end == file_bytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the file has %d bytes, which is %d more than its header accounts for",
      file_bytes, file_bytes - end));
}

}  // namespace

absl::StatusOr<FileHeader> ReadSafetensorsHeader(const CheckpointFile& file) {
  const uint64_t file_bytes = file.version.bytes;
  uint64_t json_bytes = 0;
  BERTH_RETURN_IF_ERROR(file.block().ReadAt(
      0, std::as_writable_bytes(std::span(&json_bytes, 1))));
  if (json_bytes > kMaxHeaderBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the header claims %d bytes, and safetensors allows %d",
                        json_bytes, kMaxHeaderBytes));
  }
  const uint64_t data_offset = sizeof(json_bytes) + json_bytes;
  if (data_offset > file_bytes)
    return CutShortError("its header", data_offset, file_bytes);
  std::string json(json_bytes, '\0');
  BERTH_RETURN_IF_ERROR(file.block().ReadAt(
      sizeof(json_bytes), std::as_writable_bytes(std::span(json))));

  FileHeader header;
  SafetensorsParser parser(data_offset, header);
  nlohmann::json::sax_parse(json, &parser);
  BERTH_RETURN_IF_ERROR(parser.status());
  BERTH_RETURN_IF_ERROR(SortAndCheckTensors(header.tensors, file_bytes));
  BERTH_RETURN_IF_ERROR(CheckNoGaps(header.tensors, data_offset, file_bytes));
  return header;
}

}  // namespace berth::internal
