// The element types (dtypes) of safetensors and GGUF.

#ifndef BERTH_CHECKPOINT_ELEMENT_TYPES_H_
#define BERTH_CHECKPOINT_ELEMENT_TYPES_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth::internal {

// Elements are stored in blocks, which cannot be divided. A block has several
// elements if the type is quantised, or is not a whole number of bytes.
struct ElementType {
  const char* name;
  uint64_t block_elements;
  uint64_t block_bytes;
  bool in_safetensors;
  // The number by which GGUF names the type, if GGUF has it.
  std::optional<uint32_t> ggml_type;
};

// Both return null for an unknown type.
const ElementType* FindElementType(std::string_view name);
const ElementType* FindGgmlType(uint32_t number);

// The size of a tensor. InvalidArgument if a dimension is negative, the size
// overflows, or the elements are not a whole number of blocks.
absl::StatusOr<uint64_t> TensorBytes(const ElementType& type,
                                     std::span<const int64_t> shape);

// For messages: "F32[50257, 768]".
std::string DescribeShape(const ElementType& type,
                          std::span<const int64_t> shape);

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_ELEMENT_TYPES_H_
