#include "support/bytes.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace berth::test {

void FillPattern(std::span<uint8_t> bytes, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min(sizeof(word), bytes.size() - at));
  }
}

Bytes Pattern(size_t size, uint64_t seed) {
  Bytes bytes(size);
  FillPattern(bytes, seed);
  return bytes;
}

testing::AssertionResult SameBytes(std::span<const uint8_t> actual,
                                   std::span<const uint8_t> expected) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure()
           << actual.size() << " bytes, expected " << expected.size();
  }
  if (std::equal(actual.begin(), actual.end(), expected.begin())) {
    return testing::AssertionSuccess();
  }
  const auto [got, wanted] =
      std::mismatch(actual.begin(), actual.end(), expected.begin());
  return testing::AssertionFailure()
         << "byte " << got - actual.begin() << " of " << actual.size() << " is "
         << +*got << ", expected " << +*wanted;
}

}  // namespace berth::test
