#include "memory/spill/spill_table.h"

#include <gtest/gtest.h>

#include <deque>
#include <utility>

namespace berth::internal {
namespace {

using Holder = SpillTable::Holder;
using Kind = SpillTable::Move::Kind;

constexpr uint64_t kSpillPage = 4096;

class SpillTableTest : public testing::Test {
 protected:
  ~SpillTableTest() override {
    for (SpillTable::Buffer& buffer : buffers_) table_.Remove(buffer);
  }

  SpillTable::Buffer& Add(uint64_t pages, int priority = 0) {
    SpillTable::Buffer& buffer = buffers_.emplace_back();
    buffer.pages = Extent::Of(nullptr, pages * kSpillPage);
    buffer.page_bytes = kSpillPage;
    buffer.priority = priority;
    table_.Add(buffer, /*resident=*/true);
    return buffer;
  }

  static Extent Pages(uint64_t first, uint64_t end) {
    return {first * kSpillPage, end * kSpillPage};
  }

  void Use(SpillTable::Buffer& buffer, Extent pages) {
    for (const int change : {1, -1})
      table_.Hold(buffer, pages, Holder::kResidency, false, change);
  }

  // Ends the moves that have been started, and returns the last of them.
  SpillTable::Move EndMoves(bool succeeded = true) {
    const SpillTable::Move last = moves_.back();
    while (!moves_.empty()) {
      for (const SpillTable::Move& move : std::exchange(moves_, {}))
        table_.EndMove(move, succeeded, moves_);
    }
    return last;
  }

  SpillTable::Move Evict(uint64_t bytes) {
    EXPECT_NE(table_.StartEviction(0, bytes, moves_), 0);
    return EndMoves();
  }

  SpillTable table_{/*devices=*/1, /*max_host_bytes=*/8 * kSpillPage};
  std::deque<SpillTable::Buffer> buffers_;
  SpillTable::Moves moves_;
};

TEST_F(SpillTableTest, TheLeastRecentlyUsedPagesOfABufferGoFirst) {
  SpillTable::Buffer& buffer = Add(6);
  Use(buffer, Pages(0, 2));
  table_.Hold(buffer, Pages(2, 3), Holder::kLaunch, false, 1);
  EXPECT_EQ(Evict(kSpillPage + 1).pages.end, 5 * kSpillPage);
  EXPECT_EQ(Evict(4 * kSpillPage).pages.end, 6 * kSpillPage);
  EXPECT_EQ(Evict(4 * kSpillPage).pages.end, 2 * kSpillPage);
  EXPECT_EQ(table_.StartEviction(0, kSpillPage, moves_), 0);
  EXPECT_EQ(table_.totals(0).spilled, 5 * kSpillPage);
}

TEST_F(SpillTableTest, PagesInOneStateAreMergedIntoOneRun) {
  SpillTable::Buffer& buffer = Add(100);
  for (uint64_t page = 0; page < 100; page += 2)
    Use(buffer, Pages(page, page + 1));
  EXPECT_EQ(SpillTable::RunAt(buffer, 0).first.bytes(), kSpillPage);
  Use(buffer, buffer.pages);
  EXPECT_EQ(SpillTable::RunAt(buffer, 0).first.bytes(), 100 * kSpillPage);
}

TEST_F(SpillTableTest, AtTheCapOnlyPagesThatNeedNoHostMemoryAreSpilled) {
  Add(12);
  SpillTable::Buffer& in_file = Add(2, /*priority=*/1);
  table_.MarkInFile(in_file);
  EXPECT_EQ(Evict(12 * kSpillPage).pages.bytes(), 8 * kSpillPage);
  EXPECT_EQ(Evict(12 * kSpillPage).buffer, &in_file);
  EXPECT_EQ(table_.StartEviction(0, kSpillPage, moves_), 0);
}

TEST_F(SpillTableTest, AResidentPageGivesUpItsHostCopyAndBecomesDirty) {
  SpillTable::Buffer& first = Add(8);
  SpillTable::Buffer& second = Add(2);
  Evict(8 * kSpillPage);
  table_.StartMoveIn(first, first.pages, 8 * kSpillPage, moves_);
  EndMoves();
  EXPECT_EQ(Evict(2 * kSpillPage).buffer, &second);
  EXPECT_EQ(table_.totals(0).host, 8 * kSpillPage);
  EXPECT_EQ(SpillTable::RunAt(first, 0).second.backing,
            SpillTable::Backing::kNone);
  EXPECT_EQ(SpillTable::RunAt(first, 2 * kSpillPage).second.backing,
            SpillTable::Backing::kHost);
}

TEST_F(SpillTableTest, AMoveWaitsForCopiesAndAFailedOneChangesNothing) {
  SpillTable::Buffer& buffer = Add(4);
  table_.CountCopy(buffer, Pages(3, 4), 1);
  table_.StartSpill(buffer, Pages(3, 4), kSpillPage, moves_);
  EXPECT_FALSE(SpillTable::CanRun(moves_.back()));
  table_.CountCopy(buffer, Pages(3, 4), -1);
  EXPECT_TRUE(SpillTable::CanRun(moves_.back()));
  EXPECT_EQ(EndMoves(/*succeeded=*/false).kind, Kind::kOut);
  EXPECT_EQ(table_.totals(0).spillable, 4 * kSpillPage);
  EXPECT_EQ(table_.totals(0).host, 0);
}

TEST_F(SpillTableTest, ABufferWithAMoveIsRemovedOnlyAfterIt) {
  SpillTable::Buffer& buffer = Add(4);
  table_.StartEviction(0, kSpillPage, moves_);
  const SpillTable::Move move = moves_.back();
  EXPECT_FALSE(table_.Remove(buffer));
  EXPECT_EQ(table_.totals(0).wanted, 0);
  EXPECT_EQ(table_.totals(0).mapped, 4 * kSpillPage);
  EXPECT_TRUE(table_.EndMove(move, true, moves_));
  EXPECT_TRUE(table_.Remove(buffer));
  EXPECT_EQ(table_.totals(0).mapped, 0);
}

}  // namespace
}  // namespace berth::internal
