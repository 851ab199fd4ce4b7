// Copies and batches.

#include <numeric>
#include <set>

#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

using ::testing::ElementsAre;

TEST_F(FakeCudaTest, PinnedSourceIsReadLateAndPageableAtOnce) {
  const CUdeviceptr device = Allocate(2);
  const std::span<uint8_t> pinned = Pinned(1);
  uint8_t pageable = pinned[0] = 1;
  PausedGpu pause(0);
  EXPECT_CU(cuMemcpyHtoDAsync(device, pinned.data(), 1, stream_));
  EXPECT_CU(cuMemcpyHtoDAsync(device + 1, &pageable, 1, stream_));
  pageable = pinned[0] = 2;
  pause.Resume();
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_THAT(Read(device, 2), ElementsAre(pageable, 1));
}

TEST_F(FakeCudaTest, RefusesBadBatches) {
  const CUdeviceptr to = Allocate(1);
  const CUdeviceptr from = Allocate(1);
  EXPECT_EQ(CopyBatch({}, {}, {}, stream_), kInvalid);
  EXPECT_EQ(CopyBatch({to}, {from}, {0}, stream_), kInvalid);
  EXPECT_EQ(CopyBatch({to}, {0}, {1}, stream_), kInvalid);
  EXPECT_EQ(CopyBatch({to}, {from}, {1}, nullptr), kInvalid);
  EXPECT_EQ(CopyBatch({to}, {from}, {1}, stream_, {}), kInvalid);
  EXPECT_EQ(Submissions(), 0);
}

TEST_F(FakeCudaTest, SeedDecidesTheOrderWithinABatch) {
  const auto last_writer = [&](uint64_t seed) {
    Start({.seed = seed});
    const std::span<uint8_t> values = Pinned(3);
    std::iota(values.begin(), values.end(), 0);
    const CUdeviceptr from = Address(values.data());
    const CUdeviceptr to = Allocate(1);
    EXPECT_CU(CopyBatch({to, to, to}, {from, from + 1, from + 2}, {1, 1, 1},
                        stream_));
    EXPECT_CU(cuStreamSynchronize(stream_));
    return Read(to, 1)[0];
  };
  std::set<uint8_t> winners;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    winners.insert(last_writer(seed));
    EXPECT_EQ(last_writer(seed), last_writer(seed));
  }
  EXPECT_THAT(winners, ElementsAre(0, 1, 2));
}

TEST_F(FakeCudaTest, BrokenPeerLinkDropsOnlyDirectWrites) {
  Start({.peer_drops_writes = true});
  CUcontext peer = Retain(1);
  const CUdeviceptr to = MapPages(1, kGpu1);
  const CUdeviceptr from = Allocate(2);
  EXPECT_CU(cuMemsetD8Async(from, 9, 2, stream_));
  EXPECT_EQ(cuMemcpyDtoDAsync(to, from, 1, stream_), kInvalid);
  EXPECT_CU(cuMemcpyPeerAsync(to, peer, from, context_, 1, stream_));
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_CU(Grant(to, kPage, kGpu0));
  EXPECT_CU(cuMemcpyPeerAsync(to + 1, peer, from, context_, 1, stream_));
  EXPECT_CU(cuStreamSynchronize(stream_));
  EXPECT_CU(cuCtxSetCurrent(peer));
  EXPECT_THAT(Read(to, 2), ElementsAre(9, 0));
}

}  // namespace
}  // namespace fake_cuda
