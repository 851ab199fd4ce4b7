#ifndef BERTH_CORE_SIZE_H_
#define BERTH_CORE_SIZE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace berth::internal {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;
inline constexpr uint64_t kTiB = uint64_t{1} << 40;

// Reads "4096", "64KiB", "1.5 GiB" or "2GB", in any letter case. KB to TB are
// powers of 1000; KiB to TiB, and a bare K to T, are powers of 1024.
absl::StatusOr<uint64_t> ParseSize(absl::string_view text);

// Formats a size for display, such as "512 B", "64 KiB" or "11.93 GiB".
std::string FormatSize(uint64_t bytes);

// The bytes in `count` elements, or InvalidArgument if that overflows.
absl::StatusOr<uint64_t> BytesOf(uint64_t count, uint64_t element_bytes);

// `unit` is a power of two, and the result must fit.
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) {
  return (value + unit - 1) & ~(unit - 1);
}
constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) {
  return value & ~(unit - 1);
}

constexpr uint64_t SaturatingSub(uint64_t a, uint64_t b) {
  return a > b ? a - b : 0;
}

}  // namespace berth::internal

#endif  // BERTH_CORE_SIZE_H_
