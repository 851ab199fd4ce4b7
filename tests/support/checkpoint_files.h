// Makes the bytes of checkpoint files, without using Berth.

#ifndef BERTH_TESTS_SUPPORT_CHECKPOINT_FILES_H_
#define BERTH_TESTS_SUPPORT_CHECKPOINT_FILES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace berth::test {

template <typename T>
std::string RawBytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

inline std::string SafetensorsWithHeader(const std::string& json,
                                         const std::string& data = "") {
  return RawBytesOf<uint64_t>(json.size()) + json + data;
}

struct FileTensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::string data;
};

// The header is not padded, so the data need not be aligned.
inline std::string Safetensors(const std::vector<FileTensor>& tensors) {
  std::vector<std::string> entries;
  std::string all;
  for (const auto& [name, dtype, shape, data] : tensors) {
    entries.push_back(absl::StrFormat(
        R"("%s":{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})", name,
        dtype, absl::StrJoin(shape, ","), all.size(),
        all.size() + data.size()));
    all += data;
  }
  return SafetensorsWithHeader(
      absl::StrCat("{", absl::StrJoin(entries, ","), "}"), all);
}

inline std::string GgufString(const std::string& text) {
  return RawBytesOf<uint64_t>(text.size()) + text;
}

// A key-value pair, whose `value` is of GGUF's value type number `type`.
inline std::string GgufKey(const std::string& key, uint32_t type,
                           const std::string& value) {
  return GgufString(key) + RawBytesOf(type) + value;
}

// `dimensions` are innermost first, as stored.
inline std::string GgufTensor(const std::string& name,
                              const std::vector<uint64_t>& dimensions,
                              uint32_t ggml_type, uint64_t offset) {
  std::string bytes =
      GgufString(name) + RawBytesOf(static_cast<uint32_t>(dimensions.size()));
  for (const uint64_t size : dimensions) bytes += RawBytesOf(size);
  return bytes + RawBytesOf(ggml_type) + RawBytesOf(offset);
}

inline std::string Gguf(const std::vector<std::string>& keys,
                        const std::vector<std::string>& tensors,
                        const std::string& data = "", size_t alignment = 32,
                        uint32_t version = 3) {
  std::string header = absl::StrCat(
      "GGUF", RawBytesOf(version), RawBytesOf<uint64_t>(tensors.size()),
      RawBytesOf<uint64_t>(keys.size()), absl::StrJoin(keys, ""),
      absl::StrJoin(tensors, ""));
  header.resize((header.size() + alignment - 1) / alignment * alignment);
  return header + data;
}

}  // namespace berth::test

#endif  // BERTH_TESTS_SUPPORT_CHECKPOINT_FILES_H_
