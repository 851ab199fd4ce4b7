#include "transfer/host_order.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>

namespace berth::internal {
namespace {

class HostOrderTest : public testing::Test {
 protected:
  // Adds a download from `device` to the 64-byte host blocks `first` and
  // `second`.
  void AddDownload(int device, uintptr_t first, uintptr_t second) {
    const auto piece = [](uintptr_t block) {
      return Piece{reinterpret_cast<std::byte*>((block + 1) * 64), nullptr, 64};
    };
    const auto& pieces =
        pieces_.emplace_back(std::array{piece(first), piece(second)});
    transfer_->ops.emplace_back(OpKind::kDown, device, pieces,
                                Footprint::Of(pieces));
  }

  std::deque<std::array<Piece, 2>> pieces_;
  const RefPtr<Transfer> transfer_ = MakeRef<Transfer>(nullptr);
};

TEST_F(HostOrderTest, InterleavedBlocksThatDoNotConflictGetNoDependency) {
  constexpr int kOps = 10'000;
  for (int i = 0; i < kOps; ++i) AddDownload(i % 4, i, kOps + i);
  OrderThroughHostMemory(*transfer_);
  EXPECT_EQ(transfer_->ops.size(), kOps);
  EXPECT_TRUE(transfer_->signals.empty());
}

TEST_F(HostOrderTest, DependenciesGrowLinearlyWithTheOps) {
  constexpr int kOps = 10'000;
  for (int i = 0; i < kOps; ++i) AddDownload(i % 4, i % 100, 100 + i);
  OrderThroughHostMemory(*transfer_);
  EXPECT_LE(transfer_->signals.size(), 2 * kOps);
  for (int i = 0; i < kOps; ++i)
    ASSERT_EQ(transfer_->ops[i].pending_signals, i < 100 ? 0 : 1) << i;
}

}  // namespace
}  // namespace berth::internal
