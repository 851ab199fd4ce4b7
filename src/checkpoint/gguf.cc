#include "checkpoint/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "checkpoint/element_types.h"
#include "core/errors.h"
#include "core/printable.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

enum class GgufValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

// Reads a GGUF header's fields in order. The header does not state its own
// length, so the reader fetches the file as it goes.
class GgufReader {
 public:
  explicit GgufReader(const CheckpointFile& file) : file_(file) {}

  uint64_t position() const { return position_; }

  template <typename T>
  absl::StatusOr<T> Read() {
    BERTH_ASSIGN_OR_RETURN(const absl::string_view bytes, Take(sizeof(T)));
    T value;
    std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

  absl::StatusOr<std::string> ReadString() {
    BERTH_ASSIGN_OR_RETURN(const uint64_t length, Read<uint64_t>());
    BERTH_ASSIGN_OR_RETURN(const absl::string_view bytes, Take(length));
    return std::string{bytes};
  }

  // Reads the length of a list, each of whose items takes at least a byte.
  absl::StatusOr<uint64_t> ReadCount() {
    BERTH_ASSIGN_OR_RETURN(const uint64_t count, Read<uint64_t>());
    BERTH_RETURN_IF_ERROR(CheckRemain(count));
    return count;
  }

 private:
  absl::Status CheckRemain(uint64_t bytes) const {
    if (bytes > kMaxHeaderBytes - position_) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "at byte %d the header claims %d more bytes, and may have %d in all",
          position_, bytes, kMaxHeaderBytes));
    }
    if (position_ + bytes <= file_.version.bytes) return absl::OkStatus();
    return CutShortError("its header", position_ + bytes, file_.version.bytes);
  }

  // The result is valid until the next call.
  absl::StatusOr<absl::string_view> Take(uint64_t bytes) {
    constexpr uint64_t kReadAheadBytes = 64 * kKiB;
    BERTH_RETURN_IF_ERROR(CheckRemain(bytes));
    if (position_ + bytes > buffer_offset_ + buffer_.size()) {
      buffer_offset_ = position_;
      buffer_.resize(std::min(std::max(bytes, kReadAheadBytes),
                              file_.version.bytes - position_));
      BERTH_RETURN_IF_ERROR(file_.block().ReadAt(
          position_, std::as_writable_bytes(std::span(buffer_))));
    }
    const char* const first = buffer_.data() + (position_ - buffer_offset_);
    position_ += bytes;
    return absl::string_view(first, bytes);
  }

  const CheckpointFile& file_;
  uint64_t position_ = 0;
  std::string buffer_;
  uint64_t buffer_offset_ = 0;
};

// Reads a T, and appends it to `json` as a `Shown`.
template <typename T, typename Shown = T>
absl::Status AppendNumber(GgufReader& reader, std::string& json) {
  BERTH_ASSIGN_OR_RETURN(const T value, reader.Read<T>());
  json += nlohmann::json(static_cast<Shown>(value)).dump();
  return absl::OkStatus();
}

// Reads a value that is inside `depth` arrays, and appends it to `json`.
absl::Status AppendValue(GgufReader& reader, GgufValueType type, int depth,
                         std::string& json) {
  // Bounds the recursion. Real files do not nest arrays at all.
  constexpr int kMaxDepth = 8;
  using enum GgufValueType;
  switch (type) {
    case kUint8:
      return AppendNumber<uint8_t>(reader, json);
    case kInt8:
      return AppendNumber<int8_t>(reader, json);
    case kUint16:
      return AppendNumber<uint16_t>(reader, json);
    case kInt16:
      return AppendNumber<int16_t>(reader, json);
    case kUint32:
      return AppendNumber<uint32_t>(reader, json);
    case kInt32:
      return AppendNumber<int32_t>(reader, json);
    case kUint64:
      return AppendNumber<uint64_t>(reader, json);
    case kInt64:
      return AppendNumber<int64_t>(reader, json);
    case kFloat32:
      return AppendNumber<float>(reader, json);
    case kFloat64:
      return AppendNumber<double>(reader, json);
    case kBool:
      return AppendNumber<uint8_t, bool>(reader, json);
    case kString: {
      BERTH_ASSIGN_OR_RETURN(std::string text, reader.ReadString());
      json += nlohmann::json(std::move(text))
                  .dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                        nlohmann::json::error_handler_t::replace);
      return absl::OkStatus();
    }
    case kArray: {
      if (depth == kMaxDepth) {
        return absl::InvalidArgumentError(
            absl::StrCat("arrays are nested more than ", kMaxDepth, " deep"));
      }
      BERTH_ASSIGN_OR_RETURN(const auto item, reader.Read<GgufValueType>());
      BERTH_ASSIGN_OR_RETURN(const uint64_t count, reader.ReadCount());
      json += '[';
      for (uint64_t i = 0; i < count; ++i) {
        if (i != 0) json += ',';
        BERTH_RETURN_IF_ERROR(AppendValue(reader, item, depth + 1, json));
      }
      json += ']';
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown value type ", static_cast<uint32_t>(type)));
}

absl::StatusOr<std::string> ReadValueAsText(GgufReader& reader) {
  BERTH_ASSIGN_OR_RETURN(const auto type, reader.Read<GgufValueType>());
  if (type == GgufValueType::kString) return reader.ReadString();
  std::string json;
  BERTH_RETURN_IF_ERROR(AppendValue(reader, type, /*depth=*/0, json));
  return json;
}

absl::Status ReadKeyAndValue(GgufReader& reader, FileHeader& header) {
  BERTH_ASSIGN_OR_RETURN(const std::string key, reader.ReadString());
  absl::StatusOr<std::string> value = ReadValueAsText(reader);
  if (!value.ok()) return Annotate(value.status(), "key " + QuoteName(key));
  if (header.metadata.emplace(key, *std::move(value)).second)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the key ", QuoteName(key), " is repeated"));
}

absl::Status CheckMagicAndVersion(GgufReader& reader) {
  BERTH_RETURN_IF_ERROR(reader.Read<uint32_t>().status());
  BERTH_ASSIGN_OR_RETURN(const uint32_t version, reader.Read<uint32_t>());
  if (version == 2 || version == 3) return absl::OkStatus();
  if (__builtin_bswap32(version) == 3) {
    return absl::InvalidArgumentError(
        "the file is big-endian GGUF, and only little-endian is supported");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the GGUF version is ", version, ", and only 2 and 3 are supported"));
}

absl::StatusOr<uint32_t> AlignmentOf(const FileHeader& header) {
  const auto given = header.metadata.find("general.alignment");
  uint32_t alignment = 32;
  if (given == header.metadata.end() ||
      (absl::SimpleAtoi(given->second, &alignment) &&
       std::has_single_bit(alignment))) {
    return alignment;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("general.alignment is ", QuoteName(given->second),
                   ", and must be a power of two"));
}

// Reads the fields that follow a tensor's name. The offset that it stores is
// from the start of the tensors' bytes.
absl::Status ReadTensorFields(GgufReader& reader, uint32_t alignment,
                              StoredTensor& tensor) {
  BERTH_ASSIGN_OR_RETURN(const uint32_t dimensions, reader.Read<uint32_t>());
  if (dimensions > kMaxDimensions) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d dimensions are over the limit of %d", dimensions, kMaxDimensions));
  }
  std::vector<int64_t>& shape = tensor.info.shape;
  shape.resize(dimensions);
  for (int64_t& size : shape) {
    BERTH_ASSIGN_OR_RETURN(size, reader.Read<int64_t>());
  }
  // GGUF stores the innermost dimension first.
  std::ranges::reverse(shape);
  BERTH_ASSIGN_OR_RETURN(const uint32_t number, reader.Read<uint32_t>());
  const ElementType* const type = FindGgmlType(number);
  if (type == nullptr)
    return absl::InvalidArgumentError(absl::StrCat("unknown type ", number));
  tensor.info.dtype = type->name;
  BERTH_ASSIGN_OR_RETURN(tensor.info.bytes, TensorBytes(*type, shape));
  if (!shape.empty() && shape.back() % type->block_elements != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the rows of %s are not a whole number of blocks of %d elements",
        DescribeShape(*type, shape), type->block_elements));
  }
  BERTH_ASSIGN_OR_RETURN(const int64_t offset, reader.Read<int64_t>());
  if (offset < 0 || offset % alignment != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the offset %d is negative, or is not a multiple of "
                        "the alignment of %d",
                        offset, alignment));
  }
  tensor.offset = offset;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<FileHeader> ReadGgufHeader(const CheckpointFile& file) {
  GgufReader reader(file);
  BERTH_RETURN_IF_ERROR(CheckMagicAndVersion(reader));
  BERTH_ASSIGN_OR_RETURN(const uint64_t tensors, reader.ReadCount());
  BERTH_ASSIGN_OR_RETURN(const uint64_t keys, reader.ReadCount());
  FileHeader header;
  for (uint64_t i = 0; i < keys; ++i)
    BERTH_RETURN_IF_ERROR(ReadKeyAndValue(reader, header));
  BERTH_ASSIGN_OR_RETURN(const uint32_t alignment, AlignmentOf(header));
  for (uint64_t i = 0; i < tensors; ++i) {
    StoredTensor& tensor = header.tensors.emplace_back();
    BERTH_ASSIGN_OR_RETURN(tensor.info.name, reader.ReadString());
    BERTH_RETURN_IF_ERROR(AboutTensor(
        tensor.info.name, ReadTensorFields(reader, alignment, tensor)));
  }
  const uint64_t data_offset = RoundUp(reader.position(), alignment);
  for (StoredTensor& tensor : header.tensors) tensor.offset += data_offset;
  BERTH_RETURN_IF_ERROR(
      SortAndCheckTensors(header.tensors, file.version.bytes));
  return header;
}

}  // namespace berth::internal
