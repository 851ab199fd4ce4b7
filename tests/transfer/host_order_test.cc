#include "transfer/host_order.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>

namespace berth::internal {
namespace {

class HostOrderTest : public testing::Test {
 protected:
  // A download of two blocks, to those places in the host's memory.
  void AddDownload(int device, uintptr_t first, uintptr_t second) {
    const auto piece = [](uintptr_t block) {
      return Piece{reinterpret_cast<std::byte*>((block + 1) * 64), nullptr, 64};
    };
    const auto& pieces =
        pieces_.emplace_back(std::array{piece(first), piece(second)});
    transfer_->legs.emplace_back(Work::kDown, device, pieces,
                                 Footprint::Of(pieces));
  }

  std::deque<std::array<Piece, 2>> pieces_;
  const RefPtr<Transfer> transfer_ = MakeRef<Transfer>(nullptr);
};

TEST_F(HostOrderTest, InterleavedBlocksThatDoNotConflictGetNoLink) {
  constexpr int kLegs = 10'000;
  for (int i = 0; i < kLegs; ++i) AddDownload(i % 4, i, kLegs + i);
  OrderThroughHostMemory(*transfer_);
  EXPECT_EQ(transfer_->legs.size(), kLegs);
  EXPECT_TRUE(transfer_->signals.empty());
}

TEST_F(HostOrderTest, LinksGrowNoFasterThanTheLegs) {
  constexpr int kLegs = 10'000;
  for (int i = 0; i < kLegs; ++i) AddDownload(i % 4, i % 100, 100 + i);
  OrderThroughHostMemory(*transfer_);
  EXPECT_LE(transfer_->signals.size(), 2 * kLegs);
  for (int i = 0; i < kLegs; ++i)
    ASSERT_EQ(transfer_->legs[i].awaits, i < 100 ? 0 : 1) << i;
}

}  // namespace
}  // namespace berth::internal
