// However many copies are queued or blocked, work on other bytes goes on, and
// the queued copies end with the right bytes. The benchmarks measure the speed.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

class DeepQueueTest : public ServiceTest {
 protected:
  void SetUp() override {
    StartWith({.devices = "cpu=4x64MiB"});
    buffer_ = OnDevice(kMiB);
  }
  void TearDown() override { blocker_.reset(); }

  // Later copies on `buffer_` wait until Unblock.
  void BlockBuffer() {
    stream_ = Must(Stream::Create(device()));
    blocker_.emplace(*stream_);
    queued_.push_back(service().Copy(buffer_, HostBuf(Pattern(kMiB, 1)),
                                     {.after = *stream_}));
  }
  void ExpectOtherWorkIsServed() {
    EXPECT_TRUE(HasPattern(DevicePattern(4096, 2), 2));
    EXPECT_OK(device().Allocate<uint8_t>(4096, {.zeroed = true}).Get());
    EXPECT_FALSE(queued_.back().ready());
  }
  void Unblock() {
    blocker_.reset();
    EXPECT_OK(GetAll(queued_));
  }

  DeviceRef<uint8_t> buffer_;
  std::optional<Stream> stream_;
  std::optional<Blocker> blocker_;
  std::vector<Future<void>> queued_;
};

TEST_F(DeepQueueTest, BlockedFillsDelayNoUnrelatedCopy) {
  BlockBuffer();
  for (int i = 0; i < 3500; ++i) {
    queued_.push_back(
        service().Fill(buffer_.Slice(0, 64 * kKiB), static_cast<uint8_t>(i)));
  }
  ExpectOtherWorkIsServed();
  Unblock();
  EXPECT_TRUE(SameBytes(Download(buffer_.Slice(0, 64 * kKiB)),
                        Bytes(64 * kKiB, static_cast<uint8_t>(3499))));
}

TEST_F(DeepQueueTest, BlockedWritesAndReadsOfOneBufferDelayNoUnrelatedCopy) {
  constexpr size_t kSlots = 11'000;
  BlockBuffer();
  const HostBuf<uint8_t> in(Pattern(kSlots, 3));
  const HostBuf<uint8_t> out(kSlots);
  for (size_t i = 0; i < kSlots; ++i) {
    queued_.push_back(service().Copy(buffer_.Slice(i, 1), in.Slice(i, 1)));
    queued_.push_back(service().Copy(out, buffer_.Slice(0, kSlots)));
  }
  ExpectOtherWorkIsServed();
  Unblock();
  EXPECT_TRUE(SameBytes(out, in));
}

TEST_F(DeepQueueTest, CancelledCopiesLeaveNothingBehind) {
  BlockBuffer();
  const HostBuf<uint8_t> out(kMiB);
  for (int round = 0; round < 140; ++round) {
    std::vector<Future<void>> copies(1000);
    for (Future<void>& copy : copies) copy = service().Copy(out, buffer_);
    for (const Future<void>& copy : copies) copy.Cancel();
    for (Future<void>& copy : copies)
      ASSERT_TRUE(absl::IsCancelled(copy.Get()));
  }
  ExpectOtherWorkIsServed();
  Unblock();
}

TEST_F(DeepQueueTest, ACopyBehindACancelledOneWaitsOnlyForItsOwnConflicts) {
  const DeviceRef<uint8_t> other = DevicePattern(kMiB, 4);
  BlockBuffer();
  Future<void> link = service().Copy(other, buffer_);
  const HostBuf<uint8_t> out(kMiB);
  Future<void> last = service().Copy(out, other);
  link.Cancel();
  EXPECT_THAT(link.Get(), StatusIs(Code::kCancelled));
  EXPECT_OK(last.Get());
  EXPECT_TRUE(SameBytes(out, Pattern(kMiB, 4)));
  EXPECT_FALSE(queued_.back().ready());
  Unblock();
}

TEST_F(DeepQueueTest, FillsBehindAWaitingMigrationDoNotBlockTheFreeItNeeds) {
  DeviceRef<uint8_t> victim = OnDevice(64 * kMiB, 1);
  EXPECT_OK(service().Fill(buffer_, uint8_t{7}).Get());
  Future<DeviceRef<uint8_t>> moved =
      service().Migrate(buffer_, {.wait = kLongWait, .devices = {1}});
  for (int i = 0; i < 350; ++i)
    queued_.push_back(service().Fill(buffer_, uint8_t{9}));
  queued_.push_back(service().Copy(OnDevice(4096), victim.Slice(0, 4096)));
  victim = {};
  EXPECT_TRUE(SameBytes(Download(Must(std::move(moved))), Bytes(kMiB, 7)));
  EXPECT_OK(GetAll(queued_));
  EXPECT_TRUE(SameBytes(Download(buffer_), Bytes(kMiB, 9)));
}

// The lists copy between devices, so the source device's engine only orders
// them and moves no bytes.
TEST_F(DeepQueueTest, AListPassesBlockedListsOnOtherBlocksOfItsBuffers) {
  constexpr size_t kBlock = 64;
  constexpr size_t kLists = 2000;
  const size_t bytes = 2 * (kLists + 1) * kBlock;
  const DeviceRef<uint8_t> source = DevicePattern(bytes, 5, 1);
  const DeviceRef<uint8_t> target = buffer_.Slice(0, bytes);
  const HostBuf<uint8_t> same(Pattern(bytes, 5));
  std::vector<size_t> blocks(2 * (kLists + 1));
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), std::mt19937(1));
  const auto moves = [&](size_t i) {
    return std::array<BlockMove, 2>{{{blocks[2 * i], blocks[2 * i]},
                                     {blocks[2 * i + 1], blocks[2 * i + 1]}}};
  };
  stream_ = Must(Stream::Create(device()));
  blocker_.emplace(*stream_);
  for (size_t i = 0; i < kLists; ++i) {
    queued_.push_back(service().CopyMany(
        CopyList().AddBlocks(target, source, kBlock, moves(i)),
        {.after = *stream_}));
  }
  EXPECT_OK(service()
                .CopyMany(CopyList()
                              .AddBlocks(source, same, kBlock, moves(kLists))
                              .AddBlocks(target, same, kBlock, moves(kLists)))
                .Get());
  EXPECT_FALSE(queued_.front().ready());
  Unblock();
  EXPECT_TRUE(HasPattern(target, 5));
}

TEST_F(DeepQueueTest, AListFromFourDevicesFillsOneHostBuffer) {
  constexpr size_t kRuns = 10'000;
  const PinnedBuf<uint8_t> pool = Pinned(2 * kRuns);
  std::vector<DeviceRef<uint8_t>> sources(4);
  for (int i = 0; i < 4; ++i) sources[i] = DevicePattern(2, i, i);
  Bytes expected(pool.size());
  CopyList list;
  for (size_t i = 0; i < kRuns; ++i) {
    const std::array<BlockMove, 2> moves = {{{i, 0}, {kRuns + i, 1}}};
    list.AddBlocks(pool, sources[i % 4], 1, moves);
    expected[i] = Pattern(2, i % 4)[0];
    expected[kRuns + i] = Pattern(2, i % 4)[1];
  }
  EXPECT_OK(service().CopyMany(std::move(list)).Get());
  EXPECT_TRUE(SameBytes(pool, expected));
}

TEST_F(DeepQueueTest, ALongListThatRewritesBlocksActsInListOrder) {
  constexpr size_t kBlocks = 5000;
  const PinnedBuf<uint8_t> source = PinnedPattern(kBlocks, 6);
  const DeviceRef<uint8_t> target = DevicePattern(kBlocks, 7);
  Bytes expected = Pattern(kBlocks, 7);
  std::mt19937 random(1);
  std::vector<BlockMove> moves(4 * kBlocks);
  for (BlockMove& move : moves) {
    move = {random() % kBlocks, random() % kBlocks};
    expected[move.to] = source[move.from];
  }
  EXPECT_OK(
      service().CopyMany(CopyList().AddBlocks(target, source, 1, moves)).Get());
  EXPECT_TRUE(SameBytes(Download(target), expected));
}

TEST_F(DeepQueueTest, ACopyAfterOneStreamDoesNotWaitForThoseAfterAnother) {
  BlockBuffer();
  const HostBuf<uint8_t> host(1);
  for (size_t i = 0; i < 30'000; ++i) {
    queued_.push_back(
        service().Copy(buffer_.Slice(i, 1), host, {.after = *stream_}));
  }
  const Stream second = Must(Stream::Create(device()));
  Blocker brief(second);
  Future<void> copy = service().Copy(OnDevice(1), host, {.after = second});
  brief.Release();
  EXPECT_OK(copy.Get());
  ExpectOtherWorkIsServed();
  Unblock();
}

}  // namespace
}  // namespace berth::test
