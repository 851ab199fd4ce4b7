#include "memory/range_allocator.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "core/size.h"

namespace berth::internal {
namespace {

using Range = RangeAllocator::Range;

constexpr uint64_t kBase = kGiB + 256;
constexpr uint64_t kRegionBytes = 64 * kMiB;

// The reference: scans every gap between the `live` ranges for one that fits.
bool Fits(const std::map<uint64_t, Range>& live, uint64_t bytes,
          uint64_t alignment) {
  uint64_t start = kBase;
  for (const auto& [address, range] : live) {
    if (RoundUp(start, alignment) + bytes <= address) return true;
    start = address + range.bytes;
  }
  return RoundUp(start, alignment) + bytes <= kBase + kRegionBytes;
}

class RangeAllocatorSeedTest : public testing::TestWithParam<int> {};

TEST_P(RangeAllocatorSeedTest, FindsWhateverFitsAndNeverOverlaps) {
  std::mt19937_64 random(GetParam());
  RangeAllocator ranges;
  const RangeAllocator::Id region = ranges.AddRegion(kBase, kRegionBytes);
  std::map<uint64_t, Range> live;
  int refusals = 0;
  for (int step = 0; step < 4000; ++step) {
    SCOPED_TRACE(step);
    if (auto victim = live.lower_bound(kBase + random() % kRegionBytes);
        random() % 5 < 2 && victim != live.end()) {
      ranges.Free(victim->second.id);
      live.erase(victim);
      continue;
    }
    const uint64_t bytes = 1 + random() % (uint64_t{1} << (8 + random() % 15));
    const uint64_t alignment = uint64_t{256}
                               << (random() % 4 == 0 ? random() % 14 : 0);
    const std::optional<Range> range = ranges.Allocate(bytes, alignment);
    ASSERT_EQ(range.has_value(), Fits(live, bytes, alignment));
    if (!range) {
      ++refusals;
      continue;
    }
    ASSERT_EQ(range->address % alignment, 0);
    ASSERT_EQ(range->bytes, RoundUp(bytes, 256));
    const auto [placed, added] = live.emplace(range->address, *range);
    ASSERT_TRUE(added);
    const auto above = std::next(placed);
    ASSERT_LE(range->address + range->bytes,
              above == live.end() ? kBase + kRegionBytes : above->first);
    if (placed != live.begin()) {
      const Range& below = std::prev(placed)->second;
      ASSERT_LE(below.address + below.bytes, range->address);
    }
  }
  EXPECT_GT(refusals, 0);
  for (const auto& [address, range] : live) ranges.Free(range.id);
  EXPECT_TRUE(ranges.IsUnused(region));
  EXPECT_TRUE(ranges.Allocate(kRegionBytes, 256));
}

INSTANTIATE_TEST_SUITE_P(Seeds, RangeAllocatorSeedTest, testing::Range(0, 4));

TEST(RangeAllocatorTest, NoRangeSpansTwoAdjacentRegions) {
  RangeAllocator ranges;
  const RangeAllocator::Id first = ranges.AddRegion(0, kMiB);
  ranges.AddRegion(kMiB, kMiB);
  EXPECT_FALSE(ranges.Allocate(kMiB + 1, 256));
  ranges.RemoveRegion(first);
  EXPECT_EQ(ranges.Allocate(kMiB, 256)->address, kMiB);
  EXPECT_FALSE(ranges.Allocate(1, 256));
}

TEST(RangeAllocatorTest, PrefersTheSmallestHole) {
  RangeAllocator ranges;
  ranges.AddRegion(0, kGiB);
  const Range large = *ranges.Allocate(9 * kMiB, 256);
  ranges.Allocate(1, 256);
  const Range odd = *ranges.Allocate(5 * kMiB + 768, 256);
  ranges.Allocate(1, 256);
  ranges.Free(odd.id);
  ranges.Free(large.id);
  EXPECT_EQ(ranges.Allocate(odd.bytes, 256)->address, odd.address);
}

}  // namespace
}  // namespace berth::internal
