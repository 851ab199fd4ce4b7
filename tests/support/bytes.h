// Generates pseudo-random bytes from a seed, and compares byte ranges.

#ifndef BERTH_TESTS_SUPPORT_BYTES_H_
#define BERTH_TESTS_SUPPORT_BYTES_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace berth::test {

using Bytes = std::vector<uint8_t>;

void FillPattern(std::span<uint8_t> bytes, uint64_t seed);
Bytes Pattern(size_t size, uint64_t seed);

// Convert between bytes and the contents of a file.
inline std::string AsString(const Bytes& bytes) {
  return {bytes.begin(), bytes.end()};
}
inline Bytes AsBytes(const std::string& text) {
  return {text.begin(), text.end()};
}

// Reports the first differing byte. A container matcher would print megabytes.
testing::AssertionResult SameBytes(std::span<const uint8_t> actual,
                                   std::span<const uint8_t> expected);

}  // namespace berth::test

#endif  // BERTH_TESTS_SUPPORT_BYTES_H_
