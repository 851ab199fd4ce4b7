// Conflict detection between copies, checked against brute-force comparison.

#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>
#include <list>
#include <optional>
#include <random>

#include "transfer/conflict_index.h"
#include "transfer/coverage.h"
#include "transfer/dependency_graph.h"
#include "transfer/extent_index.h"
#include "transfer/footprint.h"

namespace berth::internal {
namespace {

class ConflictsSeedTest : public testing::TestWithParam<int> {
 protected:
  uint64_t Below(uint64_t limit) { return random_() % limit; }

 private:
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
};

TEST_P(ConflictsSeedTest, TheIndexFindsTheLatestOverlap) {
  ExtentIndex index;
  std::vector<ExtentIndex::Entry> entries(300);
  uint64_t last_serial = 0;
  for (int step = 0; step < 6000; ++step) {
    // ExtentIndex hashes extents of one size, and uses a tree for mixed sizes.
    const bool one_size = step / 1000 % 2 == 0;
    const auto pick = [&] {
      const uintptr_t begin = Below(1 << 16);
      return Extent{
          begin,
          begin + (one_size ? 100 : 1 + Below(uint64_t{1} << Below(16)))};
    };
    ExtentIndex::Entry& toggled = entries[Below(entries.size())];
    if (toggled.extent.empty()) {
      toggled.extent = pick();
      toggled.serial = ++last_serial;
      index.Insert(toggled);
    } else {
      index.Erase(toggled);
      toggled.extent = {};
    }
    const Extent query = pick();
    const uint64_t before = last_serial + 1 - Below(2) * Below(last_serial);
    const ExtentIndex::Entry* expected = nullptr;
    for (const ExtentIndex::Entry& entry : entries) {
      if (entry.extent.Overlaps(query) && entry.serial < before &&
          (expected == nullptr || entry.serial > expected->serial))
        expected = &entry;
    }
    ASSERT_EQ(index.Latest(query, before), expected) << "step " << step;
  }
}

TEST_P(ConflictsSeedTest, AWideWriteVisitsEachConflictOnceTheLatestFirst) {
  struct Copy : ConflictIndex::Access {
    std::vector<Piece> pieces;
    uint64_t serial = 0;
  };
  ConflictIndex index;
  std::vector<Copy> copies(500);
  const Extent wide = {10'000, 30'000};
  std::vector<uint64_t> expected;
  uint64_t serial = 0;
  for (Copy& copy : copies) {
    copy.pieces.resize(1 + Below(3));
    bool conflicts = false;
    for (Piece& piece : copy.pieces) {
      auto* const at = reinterpret_cast<std::byte*>(4096 + Below(40'000));
      piece = {at, at, 1 + Below(100)};
      conflicts |= Footprint::Of(piece).written.Overlaps(wide);
    }
    copy.serial = ++serial;
    copy.Set(Below(2) == 0 ? Side::kRead : Side::kWritten,
             Footprint::Of(copy.pieces).written, copy.pieces, serial);
    index.Add(copy);
    if (conflicts) expected.insert(expected.begin(), serial);
  }
  ConflictIndex::Access write;
  write.Set(Side::kWritten, wide, {}, ++serial);
  std::vector<uint64_t> visited;
  index.VisitEarlier(write, 0, [&](ConflictIndex::Access& earlier) {
    visited.push_back(static_cast<Copy&>(earlier).serial);
    return true;
  });
  EXPECT_EQ(visited, expected);
}

// Adds and removes (finishes or cancels) the graph's nodes at random.
TEST_P(ConflictsSeedTest, ANodeIsReadyExactlyWhenNoEarlierOneConflicts) {
  struct Copy {
    std::vector<Piece> pieces;
    std::optional<CopyOp> op;
    OpNode* node = nullptr;
    bool ready = false;
  };
  const auto conflict = [](const Copy& a, const Copy& b) {
    for (const Piece& one : a.pieces) {
      for (const Piece& other : b.pieces) {
        const Footprint x = Footprint::Of(one);
        const Footprint y = Footprint::Of(other);
        if (x.written.Overlaps(y.written) || x.written.Overlaps(y.read) ||
            x.read.Overlaps(y.written))
          return true;
      }
    }
    return false;
  };
  const auto address = [this] {
    return reinterpret_cast<std::byte*>(4096 + Below(6000));
  };
  DependencyGraph graph(
      [](OpNode&, bool) { FAIL() << "no stream blocks a copy"; });
  std::list<Copy> copies;
  int waiting = 0;
  for (int round = 0; round < 1500; ++round) {
    if (copies.size() <= Below(60)) {
      Copy& copy = copies.emplace_back();
      copy.pieces.resize(Below(2) == 0 ? 1 : 2 + Below(4));
      for (Piece& piece : copy.pieces)
        piece = {address(), address(), 1 + Below(40)};
      copy.node = &graph.Create();
      copy.node->op = &copy.op.emplace(OpKind::kWithin, 0, copy.pieces,
                                       Footprint::Of(copy.pieces));
      copy.node->urgent = Below(10) == 0;
      copy.node->dependencies = 0;
      graph.Add(*copy.node);
    } else {
      const auto gone =
          std::next(copies.begin(), static_cast<int>(Below(copies.size())));
      graph.Remove(*gone->node);
      copies.erase(gone);
    }
    while (const OpNode* node = graph.TakeReady())
      std::ranges::find(copies, node, &Copy::node)->ready = true;
    for (auto copy = copies.begin(); copy != copies.end(); ++copy) {
      const bool is_clear = std::none_of(
          copies.begin(), copy,
          [&](const Copy& earlier) { return conflict(earlier, *copy); });
      ASSERT_EQ(copy->ready, is_clear) << "round " << round;
      waiting += is_clear ? 0 : 1;
    }
  }
  EXPECT_GT(waiting, 5000);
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

}  // namespace
}  // namespace berth::internal
