#include "checkpoint/element_types.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace berth::internal {
namespace {

constexpr ElementType kElementTypes[] = {
    {"F32", 1, 4, true, 0},
    {"F16", 1, 2, true, 1},
    {"BF16", 1, 2, true, 30},
    {"F64", 1, 8, true, 28},
    {"C64", 1, 8, true, std::nullopt},
    {"BOOL", 1, 1, true, std::nullopt},
    {"I8", 1, 1, true, 24},
    {"I16", 1, 2, true, 25},
    {"I32", 1, 4, true, 26},
    {"I64", 1, 8, true, 27},
    {"U8", 1, 1, true, std::nullopt},
    {"U16", 1, 2, true, std::nullopt},
    {"U32", 1, 4, true, std::nullopt},
    {"U64", 1, 8, true, std::nullopt},
    {"F8_E4M3", 1, 1, true, std::nullopt},
    {"F8_E4M3FNUZ", 1, 1, true, std::nullopt},
    {"F8_E5M2", 1, 1, true, std::nullopt},
    {"F8_E5M2FNUZ", 1, 1, true, std::nullopt},
    {"F8_E8M0", 1, 1, true, std::nullopt},
    {"F6_E2M3", 4, 3, true, std::nullopt},
    {"F6_E3M2", 4, 3, true, std::nullopt},
    {"F4", 2, 1, true, std::nullopt},
    {"Q4_0", 32, 18, false, 2},
    {"Q4_1", 32, 20, false, 3},
    {"Q5_0", 32, 22, false, 6},
    {"Q5_1", 32, 24, false, 7},
    {"Q8_0", 32, 34, false, 8},
    // As the gguf package writes it. ggml uses this type only in memory.
    {"Q8_1", 32, 40, false, 9},
    {"Q2_K", 256, 84, false, 10},
    {"Q3_K", 256, 110, false, 11},
    {"Q4_K", 256, 144, false, 12},
    {"Q5_K", 256, 176, false, 13},
    {"Q6_K", 256, 210, false, 14},
    {"Q8_K", 256, 292, false, 15},
    {"IQ2_XXS", 256, 66, false, 16},
    {"IQ2_XS", 256, 74, false, 17},
    {"IQ3_XXS", 256, 98, false, 18},
    {"IQ1_S", 256, 50, false, 19},
    {"IQ4_NL", 32, 18, false, 20},
    {"IQ3_S", 256, 110, false, 21},
    {"IQ2_S", 256, 82, false, 22},
    {"IQ4_XS", 256, 136, false, 23},
    {"IQ1_M", 256, 56, false, 29},
    {"TQ1_0", 256, 54, false, 34},
    {"TQ2_0", 256, 66, false, 35},
    {"MXFP4", 32, 17, false, 39},
    {"NVFP4", 64, 36, false, 40},
    {"Q1_0", 128, 18, false, 41},
};

}  // namespace

const ElementType* FindElementType(std::string_view name) {
  const auto* const found =
      std::ranges::find(kElementTypes, name, &ElementType::name);
  return found == std::end(kElementTypes) ? nullptr : found;
}

const ElementType* FindGgmlType(uint32_t number) {
  const auto* const found = std::ranges::find(
      kElementTypes, std::optional(number), &ElementType::ggml_type);
  return found == std::end(kElementTypes) ? nullptr : found;
}

absl::StatusOr<uint64_t> TensorBytes(const ElementType& type,
                                     std::span<const int64_t> shape) {
  const auto invalid = [&](absl::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat(DescribeShape(type, shape), " ", why));
  };
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    return invalid("has a negative dimension");
  if (std::ranges::count(shape, 0) != 0) return 0;
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(elements, size, &elements))
      return invalid("has more than 2^63 elements");
  }
  if (elements % type.block_elements != 0) {
    return invalid(absl::StrFormat(
        "is not a whole number of blocks of %d elements", type.block_elements));
  }
  int64_t bytes = 0;
  if (__builtin_mul_overflow(elements / type.block_elements, type.block_bytes,
                             &bytes)) {
    return invalid("has more than 2^63 bytes");
  }
  return bytes;
}

std::string DescribeShape(const ElementType& type,
                          std::span<const int64_t> shape) {
  return absl::StrCat(type.name, "[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace berth::internal
