#include "workload/payload.h"

#include <vector>

#include "support/matchers.h"

namespace berth::workload {
namespace {

using ::testing::ElementsAre;

std::vector<std::byte> Payload(uint64_t id, uint64_t offset, size_t bytes) {
  std::vector<std::byte> payload(bytes);
  FillPayload(id, offset, payload);
  return payload;
}

TEST(PayloadTest, IsHalfAtEachEndAndNeverOverlaps) {
  EXPECT_THAT(PayloadRanges(100, 10),
              ElementsAre(PayloadRange{0, 5}, PayloadRange{95, 5}));
  EXPECT_THAT(PayloadRanges(8, 7),
              ElementsAre(PayloadRange{0, 4}, PayloadRange{5, 3}));
  EXPECT_THAT(PayloadRanges(7, 7),
              ElementsAre(PayloadRange{0, 7}, PayloadRange{}));
  EXPECT_THAT(PayloadRanges(7, kWholeBuffer),
              ElementsAre(PayloadRange{0, 7}, PayloadRange{}));
  EXPECT_THAT(PayloadRanges(7, 0),
              ElementsAre(PayloadRange{0, 0}, PayloadRange{7, 0}));
}

TEST(PayloadTest, DoesNotDependOnTheStartingOffset) {
  const std::vector<std::byte> whole = Payload(1, 0, 10000);
  for (const size_t offset : {0, 1, 7, 2047, 2048, 9999, 10000}) {
    EXPECT_EQ(FindMismatch(1, offset, std::span(whole).subspan(offset)),
              std::nullopt);
  }
}

TEST(PayloadTest, FindsAnyFlippedBit) {
  for (const size_t index : {0, 2044, 2045, 9999}) {
    std::vector<std::byte> payload = Payload(1, 3, 10000);
    payload[index] ^= std::byte{4};
    EXPECT_EQ(FindMismatch(1, 3, payload), 3 + index);
  }
}

TEST(PayloadTest, StaleMisplacedAndMissingBytesDoNotPass) {
  EXPECT_TRUE(FindMismatch(0, 0, Payload(1, 0, 8)));
  for (int shift = 0; shift < 48; ++shift) {
    EXPECT_TRUE(FindMismatch(0, 0, Payload(0, uint64_t{1} << shift, 8)));
  }
  EXPECT_TRUE(FindMismatch(0, 0, std::vector<std::byte>(8)));
}

}  // namespace
}  // namespace berth::workload
