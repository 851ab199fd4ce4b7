// The copy engine over the fake driver: routes, priority, deadlines and faults.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>

#include "cuda/fake_test.h"

namespace berth::test {
namespace {

using fake_cuda::Calls;
using fake_cuda::PausedGpu;
using fake_cuda::Submissions;

class EngineTest : public FakeTest {
 protected:
  // Uploads `blocks` blocks in reverse order, and checks the result.
  void ScatterAndCheck(size_t blocks, size_t block_bytes) {
    const PinnedBuf<uint8_t> source = PinnedPattern(blocks * block_bytes, 1);
    const DeviceRef<uint8_t> buffer = OnDevice(source.size());
    std::vector<BlockMove> moves;
    Bytes expected(source.size());
    for (size_t from = 0; from < blocks; ++from) {
      const size_t to = blocks - 1 - from;
      moves.push_back({to, from});
      std::memcpy(&expected[to * block_bytes], &source[from * block_bytes],
                  block_bytes);
    }
    ASSERT_OK(
        service()
            .CopyMany(CopyList().AddBlocks(buffer, source, block_bytes, moves))
            .Get());
    EXPECT_TRUE(SameBytes(Download(buffer), expected));
  }

  // Lets the paused GPU run one operation at a time until `future` is ready.
  static void StepUntilReady(PausedGpu& gpu, const Future<void>& future) {
    do {
      gpu.Step(1);
    } while (!future.WaitFor(absl::Milliseconds(20)));
  }
};

TEST_F(EngineTest, ABurstOf4096SmallCopiesTakesAtMost64Submissions) {
  constexpr size_t kCopies = 4096;
  constexpr size_t kBytes = 4096;
  for (const bool kernel : {true, false}) {
    for (const bool pinned : {true, false}) {
      SCOPED_TRACE(testing::Message()
                   << "kernel " << kernel << " pinned " << pinned);
      Start({.devices = "cuda:0", .copy_kernel = kernel});
      const Bytes data = Pattern(kCopies * kBytes, 1);
      const HostBuf<uint8_t> source =
          pinned ? PinnedPattern(data.size(), 1) : HostBuf(Bytes(data));
      const DeviceRef<uint8_t> buffer = OnDevice(data.size());
      // Shuffled, so that no neighbours can merge.
      std::vector<size_t> order(kCopies);
      std::iota(order.begin(), order.end(), 0);
      std::shuffle(order.begin(), order.end(), std::mt19937(2));

      const uint64_t before = Submissions();
      std::vector<Future<void>> copies;
      copies.reserve(kCopies);
      // Pausing the GPU makes the copies queue up, however slow this thread is.
      PausedGpu paused(0);
      for (const size_t block : order) {
        copies.push_back(service().Copy(buffer.Slice(block * kBytes, kBytes),
                                        source.Slice(block * kBytes, kBytes)));
      }
      Flush();
      paused.Resume();
      ASSERT_OK(GetAll(copies));
      EXPECT_LE(Submissions() - before, 64);
      EXPECT_TRUE(HasPattern(buffer, 1));
    }
  }
}

TEST_F(EngineTest, ALoneCopyAndMergedNeighboursAreOneDmaEach) {
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> buffer = OnDevice(kMiB);
  const PinnedBuf<uint8_t> source = PinnedPattern(kMiB, 1);
  CopyList neighbours;
  for (size_t at = 0; at < kMiB; at += 4096) {
    neighbours.Add(buffer.Slice(at, 4096), source.Slice(at, 4096));
  }
  const uint64_t before = Submissions();
  ASSERT_OK(service().Copy(buffer.Slice(0, 64), source.Slice(0, 64)).Get());
  ASSERT_OK(service().CopyMany(neighbours).Get());
  EXPECT_EQ(Submissions() - before, 2);
  EXPECT_EQ(Calls("cuMemcpyHtoDAsync"), 2);
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(EngineTest, AStridedUploadTakesALaunchForThousandsOfRows) {
  constexpr size_t kRows = 4096;
  Start({.devices = "cuda:0"});
  const PinnedBuf<uint8_t> matrix = PinnedPattern(kRows * 64, 1);
  const DeviceRef<uint8_t> columns = OnDevice(kRows * 8);
  const uint64_t before = Submissions();
  ASSERT_OK(service()
                .CopyMany(CopyList().AddRows(columns, 8, matrix, 64, 8, kRows))
                .Get());
  EXPECT_EQ(Submissions() - before, 2);
  EXPECT_TRUE(SameBytes(Download(columns.Slice(columns.size() - 8, 8)),
                        matrix.Slice(matrix.size() - 64, 8)));
}

TEST_F(EngineTest, SixtyThousandPiecesAreCopiedByEachDriversBestRoute) {
  struct Case {
    fake_cuda::Config driver;
    bool kernel;
    const char* expected_call;
  };
  for (const Case& next :
       {Case{{}, true, "cuLaunchKernel"}, Case{{}, false, "cuMemcpyBatchAsync"},
        Case{{.version = 12080}, false, "cuMemcpyBatchAsync"},
        Case{OldDriver(), false, "cuMemcpyHtoDAsync"}}) {
    SCOPED_TRACE(testing::Message()
                 << next.driver.version << " " << next.expected_call);
    fake_cuda::Config driver = next.driver;
    driver.max_delay = {};
    Start({.devices = "cuda:0", .copy_kernel = next.kernel}, driver);
    const uint64_t before = Calls(next.expected_call);
    ScatterAndCheck(60000, 40);
    EXPECT_GT(Calls(next.expected_call), before);
  }
}

TEST_F(EngineTest, FallsBackWhenAFasterRouteIsMissingOrRefused) {
  fake_cuda::Config driver = OldDriver();
  driver.version = 13000;
  driver.host_pointer_for_registered = false;
  Start({.devices = "cuda:0"}, driver);
  EXPECT_FALSE(device().properties().capabilities.copy_kernel);
  EXPECT_FALSE(device().properties().capabilities.batch_copy);
  ScatterAndCheck(100, 64);

  Start({.devices = "cuda:0"});
  fake_cuda::FailCalls("cuLaunchKernel", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 0,
                       -1);
  fake_cuda::FailCalls("cuMemcpyBatchAsync", CUDA_ERROR_NOT_SUPPORTED, 0, -1);
  ScatterAndCheck(100, 64);

  for (const char* call : {"cuModuleLoadData", "cuLaunchKernel"}) {
    DestroyService();
    fake_cuda::Reset();
    fake_cuda::FailCalls(call, CUDA_ERROR_NO_BINARY_FOR_GPU, 0, -1);
    StartWith({.devices = "cuda:0"});
    EXPECT_FALSE(device().properties().capabilities.copy_kernel) << call;
    ScatterAndCheck(100, 64);
  }
}

TEST_F(EngineTest, NothingIsReusedWhileACopyHoldsIt) {
  constexpr size_t kBytes = 64 * kMiB;
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> kept = OnDevice(kBytes);
  PausedGpu paused(0);
  DeviceRef<uint8_t> buffer = OnDevice(kBytes);
  PinnedBuf<uint8_t> source = PinnedPattern(kBytes, 1);
  const std::array<const void*, 2> old = {buffer.data(), source.data()};
  Future<void> up = service().Copy(buffer, source);
  Future<void> keep = service().Copy(kept, buffer);
  buffer = {};
  source = {};

  buffer = OnDevice(kBytes);
  source = PinnedPattern(kBytes, 2);
  EXPECT_NE(buffer.data(), old[0]);
  EXPECT_NE(source.data(), old[1]);
  Future<void> overwrite = service().Copy(buffer, source);
  EXPECT_OK(device().EmptyCache().Get());
  EXPECT_OK(service().EmptyHostCache().Get());
  paused.Resume();
  EXPECT_OK(up.Get());
  EXPECT_OK(keep.Get());
  EXPECT_OK(overwrite.Get());
  EXPECT_TRUE(HasPattern(kept, 1));
}

TEST_F(EngineTest, StatsAndUrgentCopiesDoNotWaitForBulkCopies) {
  for (const bool kernel : {true, false}) {
    for (const bool up : {true, false}) {
      SCOPED_TRACE(testing::Message() << "kernel " << kernel << " up " << up);
      Start({.devices = "cuda:0", .copy_kernel = kernel});
      const DeviceRef<uint8_t> buffer = OnDevice(64 * kMiB);
      const PinnedBuf<uint8_t> pinned = Pinned(64 * kMiB);
      const DeviceRef<uint8_t> small = DevicePattern(4096, 1);
      const PinnedBuf<uint8_t> small_host = PinnedPattern(4096, 2);
      const auto copy = [&](const auto& on_device, const auto& on_host,
                            CopyOptions options) {
        return up ? service().Copy(on_device, on_host, options)
                  : service().Copy(on_host, on_device, options);
      };
      PausedGpu paused(0);
      std::vector<Future<void>> bulk(64);
      for (Future<void>& next : bulk) next = copy(buffer, pinned, {});
      fake_cuda::HeldCalls pinning("cuMemCreate");
      auto growth = service().AllocatePinned<char>(64 * kMiB);
      pinning.WaitForArrivals(1);

      Flush();
      const DeviceLoad load = Must(device().Stats());
      EXPECT_EQ(load.queue_depth, 64);
      EXPECT_EQ(load.bytes_in_flight, 4 * kGiB);
      EXPECT_EQ(load.active_streams, 1);

      Future<void> urgent =
          copy(small, small_host, {.priority = Priority::kUrgent});
      StepUntilReady(paused, urgent);
      EXPECT_OK(urgent.Get());
      EXPECT_FALSE(bulk.back().ready());
      std::for_each(bulk.rbegin(), bulk.rend(),
                    std::mem_fn(&Future<void>::Cancel));
      paused.Resume();
      EXPECT_TRUE(SameBytes(small_host, Pattern(4096, up ? 2 : 1)));
      EXPECT_TRUE(HasPattern(small, up ? 2 : 1));
    }
  }
}

TEST_F(EngineTest, AnUrgentCopyRaisesThePriorityOfItsPredecessors) {
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> small = OnDevice(4096);
  const PinnedBuf<uint8_t> result = Pinned(4096);
  PausedGpu paused(0);
  Future<void> bulk = service().Copy(OnDevice(kGiB), Pinned(kGiB));
  service().Copy(small, PinnedPattern(4096, 1)).Detach();
  Future<void> urgent =
      service().Copy(result, small, {.priority = Priority::kUrgent});
  StepUntilReady(paused, urgent);
  EXPECT_TRUE(SameBytes(result, Pattern(4096, 1)));
  bulk.Cancel();
  Flush();
  paused.Resume();
  EXPECT_THAT(bulk.Get(), StatusIs(Code::kCancelled));
}

TEST_F(EngineTest, APeerLinkIsUsedOnlyAfterPassingItsSelfTest) {
  for (const bool broken : {false, true}) {
    SCOPED_TRACE(broken);
    Start({.devices = "cuda:0,cuda:1"}, {.peer_drops_writes = broken});
    const DeviceRef<uint8_t> target = OnDevice(5 * kMiB, 1);
    uint64_t seed = 0;
    const auto copy = [&] {
      EXPECT_OK(service().Copy(target, DevicePattern(5 * kMiB, ++seed)).Get());
      EXPECT_TRUE(HasPattern(target, seed));
    };
    const int streams = fake_cuda::CurrentUsage().streams;
    copy();
    // The link's self-test destroys its two streams when it ends. The stream
    // for copying through host memory stays.
    ASSERT_TRUE(Eventually([&] {
      return Calls("cuMemcpyPeerAsync") == 1 &&
             fake_cuda::CurrentUsage().streams == streams + 1;
    }));
    for (int i = 0; i < 5; ++i) copy();
    EXPECT_EQ(Calls("cuMemcpyPeerAsync") > 1, !broken);
  }
}

TEST_F(EngineTest, OnAStalledDeviceDeadlinesFireAndMemoryStaysAllocated) {
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> source = DevicePattern(kMiB, 1);
  Bytes borrowed(kMiB);
  PinnedBuf<uint8_t> host = Pinned(kMiB);
  PausedGpu paused(0);
  const CopyOptions soon{.deadline = absl::Now() + absl::Milliseconds(500)};
  Future<void> down =
      service().Copy(HostBuf<uint8_t>::Borrow(borrowed), source, soon);
  Future<void> pinned = service().Copy(std::exchange(host, {}), source, soon);
  EXPECT_THAT(down.Get(), StatusIs(Code::kDeadlineExceeded));
  EXPECT_THAT(pinned.Get(), StatusIs(Code::kDeadlineExceeded));
  EXPECT_EQ(HostStats().buffers.current, 1);

  paused.Resume();
  EXPECT_OK(device().Synchronize().Get());
  EXPECT_EQ(HostStats().buffers.current, 0);
  EXPECT_TRUE(SameBytes(borrowed, Bytes(kMiB)));
}

TEST_F(EngineTest, AnUrgentListPassesQueuedListsOnOtherBlocksOfItsBuffers) {
  constexpr size_t kBlock = 64 * kKiB;
  constexpr size_t kLists = 600;
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> cache = OnDevice(2 * (kLists + 1) * kBlock);
  const PinnedBuf<uint8_t> host = PinnedPattern(cache.size(), 1);
  const auto list = [&](size_t i) {
    const std::array<BlockMove, 2> moves = {
        {{i, i}, {2 * kLists + 1 - i, 2 * kLists + 1 - i}}};
    return CopyList().AddBlocks(cache, host, kBlock, moves);
  };
  PausedGpu paused(0);
  std::vector<Future<void>> lists(kLists);
  for (size_t i = 0; i < kLists; ++i) lists[i] = service().CopyMany(list(i));
  Future<void> urgent =
      service().CopyMany(list(kLists), {.priority = Priority::kUrgent});
  Flush();
  // Each stream runs two batches, which hold under half of the lists.
  paused.Step(2);
  EXPECT_OK(urgent.Get());
  EXPECT_FALSE(lists.back().ready());
  paused.Resume();
  EXPECT_OK(GetAll(lists));
  EXPECT_TRUE(HasPattern(cache, 1));
}

TEST_F(EngineTest, ACancelledCopyStillOrdersThoseAroundIt) {
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const PinnedBuf<uint8_t> result = Pinned(4096);
  const DeviceRef<uint8_t> other = DevicePattern(4096, 3);
  PausedGpu paused(0);
  service().Copy(buffer, PinnedPattern(4096, 1)).Detach();
  Future<void> middle = service().Copy(buffer, other);
  Future<void> last = service().Copy(result, buffer);
  middle.Cancel();
  EXPECT_THAT(middle.Get(), StatusIs(Code::kCancelled));
  Flush();
  EXPECT_EQ(Must(device().Stats()).active_streams, 1);
  paused.Resume();
  EXPECT_OK(last.Get());
  EXPECT_TRUE(SameBytes(result, Pattern(4096, 1)));
}

TEST_F(EngineTest, AFullQueueRefusesCopiesButNotQueriesOrFrees) {
  Start({.devices = "cuda:0,cuda:1", .max_queued_requests = 4});
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const DeviceRef<uint8_t> on_peer = OnDevice(64, 1);
  DeviceRef<uint8_t> spare = OnDevice(64);
  PausedGpu paused(0);
  std::vector<Future<void>> copies(4);
  for (Future<void>& copy : copies) copy = service().Copy(buffer, Pinned(64));

  Future<void> refused = service().Copy(buffer, on_peer);
  ASSERT_TRUE(refused.ready());
  const absl::Status why = refused.Get();
  EXPECT_THAT(why, StatusIs(Code::kUnavailable, HasSubstr("limit of 4")));
  EXPECT_EQ(ReasonOf(why), Reason::kQueueFull);
  EXPECT_EQ(Must(device(1).Stats()).queue_depth, 0);
  spare = {};
  EXPECT_EQ(DeviceStats().buffers.current, 1);
  paused.Resume();
  EXPECT_OK(GetAll(copies));
  EXPECT_OK(service().Copy(buffer, on_peer).Get());
}

TEST_F(EngineTest, ARefusedSubmissionFailsThatCopyAndNoLaterOne) {
  Start({.devices = "cuda:0"});
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  fake_cuda::FailCalls("cuMemcpyHtoDAsync", CUDA_ERROR_INVALID_VALUE);
  fake_cuda::FailCalls("cuEventRecord", CUDA_ERROR_OUT_OF_MEMORY, 1, 1);
  Future<void> first = service().Copy(buffer, PinnedPattern(4096, 1));
  Future<void> second = service().Copy(buffer, PinnedPattern(4096, 2));
  EXPECT_THAT(first.Get(),
              StatusIs(Code::kInternal, HasSubstr("CUDA_ERROR_INVALID_VALUE")));
  EXPECT_OK(second.Get());
  EXPECT_TRUE(HasPattern(buffer, 2));
}

TEST_F(EngineTest, AFatalErrorFailsEveryRequestWithItsCause) {
  Start({.devices = "cuda:0=8MiB,cuda:1=8MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(8 * kMiB);
  const DeviceRef<uint8_t> on_peer = OnDevice(4096, 1);
  const PinnedBuf<uint8_t> pinned = PinnedPattern(4096, 1);
  auto waiter = device().Allocate<char>(1, {.wait = kLongWait});
  PausedGpu paused(0);
  std::vector<Future<void>> copies;
  for (size_t i = 0; i < 48; i += 3) {
    const DeviceRef<uint8_t> part = buffer.Slice(i * 4096, 4096);
    copies.push_back(service().Copy(part, pinned));
    copies.push_back(service().Copy(HostBuf<uint8_t>(4096), part));
    copies.push_back(service().Copy(on_peer, part));
  }
  Flush();
  fake_cuda::RaiseStickyError(0);

  const auto lost = StatusIs(Code::kDataLoss, HasSubstr("ILLEGAL_ADDRESS"));
  for (Future<void>& copy : copies) EXPECT_THAT(copy.Get(), lost);
  EXPECT_THAT(waiter.Get(), lost);
  EXPECT_THAT(device().Synchronize().Get(), lost);
  EXPECT_EQ(Must(device().Stats()).health, Health::kFailed);
  EXPECT_EQ(Must(service().Allocate<char>(1)).device(), 1);
  EXPECT_OK(service().Copy(on_peer, pinned).Get());
  EXPECT_TRUE(HasPattern(on_peer, 1));
}

}  // namespace
}  // namespace berth::test
