// Finding conflicts, checked against comparing everything with everything.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "transfer/coverage.h"
#include "transfer/extent_index.h"
#include "transfer/footprint.h"
#include "transfer/watchlist.h"

namespace berth::internal {
namespace {

class ConflictsSeedTest : public testing::TestWithParam<int> {
 protected:
  uint64_t Below(uint64_t limit) { return random_() % limit; }

 private:
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
};

TEST_P(ConflictsSeedTest, TheIndexFindsEachOverlapOnce) {
  const auto pick = [this] {
    const uintptr_t begin = Below(1 << 20);
    return Extent{begin, begin + 1 + Below(uint64_t{1} << Below(19))};
  };
  ExtentIndex index;
  std::vector<ExtentIndex::Entry> entries(200);
  for (int step = 0; step < 3000; ++step) {
    ExtentIndex::Entry& toggled = entries[Below(entries.size())];
    if (toggled.indexed()) {
      index.Erase(toggled);
    } else {
      toggled.extent = pick();
      index.Insert(toggled);
    }
    const Extent query = pick();
    std::multiset<const ExtentIndex::Entry*> expected;
    for (const ExtentIndex::Entry& entry : entries) {
      if (entry.indexed() && entry.extent.Overlaps(query))
        expected.insert(&entry);
    }
    std::multiset<const ExtentIndex::Entry*> found;
    index.ForEachOverlap(
        query, [&](ExtentIndex::Entry& entry) { found.insert(&entry); });
    ASSERT_EQ(found, expected) << "step " << step;
  }
}

TEST_P(ConflictsSeedTest, PiecesAreIndependentExactlyWhenNoneConflict) {
  int independent = 0;
  for (int round = 0; round < 2000; ++round) {
    const uint64_t block = 1 + Below(16);
    const bool equal_blocks = Below(2) == 0;
    const uintptr_t source_base = Below(2) == 0 ? 4096 : 1 << 20;
    const auto address = [&](uintptr_t base) {
      return reinterpret_cast<std::byte*>(base + Below(60) * block +
                                          (equal_blocks ? 0 : Below(block)));
    };
    std::vector<Piece> pieces(2 + Below(8));
    for (Piece& piece : pieces) {
      piece = {address(4096), address(source_base),
               equal_blocks ? block : 1 + Below(block)};
    }
    bool expected = true;
    for (const Piece& a : pieces) {
      for (const Piece& b : pieces) {
        const Extent written = Footprint::Of(a).written;
        expected = expected && !written.Overlaps(Footprint::Of(b).read) &&
                   (&a == &b || !written.Overlaps(Footprint::Of(b).written));
      }
    }
    ASSERT_EQ(AreIndependent(pieces, Footprint::Of(pieces)), expected) << round;
    const Coverage reads(pieces, Side::kRead, Footprint::Of(pieces).read);
    const Extent probe = Extent::Of(address(source_base), 1 + Below(3 * block));
    ASSERT_EQ(reads.Overlaps(probe),
              std::any_of(pieces.begin(), pieces.end(),
                          [&](const Piece& piece) {
                            return ExtentOf(piece, Side::kRead).Overlaps(probe);
                          }))
        << round;
    independent += expected ? 1 : 0;
  }
  EXPECT_GT(independent, 200);
  EXPECT_LT(independent, 1800);
}

INSTANTIATE_TEST_SUITE_P(Seeds, ConflictsSeedTest, testing::Range(0, 3));

TEST(WatchlistTest, ReachesEveryItemPastOneThatNeverEnds) {
  Watchlist<int> list;
  for (int i = 0; i < 100; ++i) list.Add(i);
  std::set<int> ended;
  for (int poll = 0; poll < 10; ++poll) {
    list.Poll(
        [&](int item) { return item % 2 == 1 && ended.insert(item).second; });
  }
  EXPECT_EQ(ended.size(), 50);
  EXPECT_TRUE(list.Poll([](int) { return true; }));
  EXPECT_TRUE(list.empty());
}

}  // namespace
}  // namespace berth::internal
