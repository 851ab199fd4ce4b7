// Berth beside an application's own CUDA work. These run on the fake driver and
// on real GPUs.

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "berth/dlpack.h"
#include "berth/graph.h"
#include "berth/random.h"
#include "cuda/busy_stream.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

CUdeviceptr Address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

class ApplicationTest : public ServiceTest {
 protected:
  void SetUp() override {
    Check(cuInit(0));
    CUcontext context = nullptr;
    Check(cuDevicePrimaryCtxRetain(&context, 0));
    Check(cuCtxSetCurrent(context));
  }
  void TearDown() override {
    DestroyService();
    // The context is not released, because a new one is slow to make.
    cuCtxSetCurrent(nullptr);
  }

  // Queues the application's own write of `value` to all of `buffer`.
  static void Write(const DeviceRef<uint8_t>& buffer, uint8_t value,
                    const BusyStream& stream) {
    Check(cuMemsetD8Async(Address(buffer.data()), value, buffer.size(),
                          stream.get()));
  }

  // Checks with an upload and a download that the device's actor is not
  // blocked.
  void ExpectCopiesFinish() {
    EXPECT_TRUE(HasPattern(DevicePattern(4096, 9), 9));
  }
};

TEST_F(ApplicationTest, ACopyAfterAStreamOrEventIsNeverStale) {
  StartWith({.devices = "cuda:0=64MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const DeviceRef<uint8_t> snapshot = OnDevice(4096);
  const PinnedBuf<uint8_t> host = Pinned(4096);
  BusyStream stream;
  CUevent event = nullptr;
  Check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  for (uint8_t run = 1; run <= 150; ++run) {
    const auto after = [&]() -> After {
      if (run % 2 == 0) return stream.get();
      Check(cuEventRecord(event, stream.get()));
      return event;
    };
    stream.Block();
    Write(buffer, run, stream);
    Future<void> down = service().Copy(host, buffer, {.after = after()});
    ASSERT_FALSE(down.WaitFor(absl::Microseconds(300)));
    stream.Unblock();
    ASSERT_OK(down.Get());
    ASSERT_TRUE(SameBytes(host, Bytes(4096, run)));

    // An upload must not overwrite what the stream has yet to read.
    stream.Block();
    Check(cuMemcpyDtoDAsync(Address(snapshot.data()), Address(buffer.data()),
                            4096, stream.get()));
    Future<void> up =
        service().Copy(buffer, HostBuf<uint8_t>(4096), {.after = after()});
    ASSERT_FALSE(up.WaitFor(absl::Microseconds(300)));
    stream.Unblock();
    ASSERT_OK(up.Get());
    ASSERT_TRUE(SameBytes(Download(snapshot), Bytes(4096, run)));
  }
  cuEventDestroy(event);
}

TEST_F(ApplicationTest, AnEventIsCapturedAtTheCall) {
  StartWith({.devices = "cuda:0=64MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const PinnedBuf<uint8_t> host = Pinned(64);
  BusyStream stream;
  CUevent event = nullptr;
  Check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  stream.Block();
  Write(buffer, 7, stream);
  Check(cuEventRecord(event, stream.get()));
  Future<void> down = service().Copy(host, buffer, {.after = event});
  Check(cuEventDestroy(event));
  EXPECT_FALSE(down.WaitFor(absl::Milliseconds(2)));
  stream.Unblock();
  EXPECT_OK(down.Get());
  EXPECT_EQ(host[63], 7);
}

TEST_F(ApplicationTest, AnEventMayBeRecordedAgainAfterTheCall) {
  StartWith({.devices = "cuda:0=64MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const PinnedBuf<uint8_t> host = Pinned(64);
  const Stream idle = Must(Stream::Create(device()));
  BusyStream stream;
  for (const bool through_driver : {false, true}) {
    const Event event = Must(Event::Create(device()));
    const uint8_t value = through_driver ? 7 : 8;
    ASSERT_OK(event.Record(idle));
    stream.Block();
    Write(buffer, value, stream);
    if (through_driver) {
      Check(cuEventRecord(static_cast<CUevent>(event.handle()), stream.get()));
    } else {
      ASSERT_OK(event.Record(stream.get()));
    }
    Future<void> down = service().Copy(host, buffer, {.after = event});
    ASSERT_OK(event.Record(idle));
    EXPECT_FALSE(down.WaitFor(absl::Milliseconds(2)));
    stream.Unblock();
    EXPECT_OK(down.Get());
    EXPECT_EQ(host[63], value);
  }
}

TEST_F(ApplicationTest, AHundredCopiesAfterAnEventBlockNoOtherCopy) {
  StartWith({.devices = "cuda:0=64MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(100);
  const PinnedBuf<uint8_t> host = Pinned(100);
  const DeviceRef<uint8_t> unrelated = OnDevice(64);
  const PinnedBuf<uint8_t> source = Pinned(64);
  BusyStream stream;
  CUevent event = nullptr;
  Check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  stream.Block();
  Write(buffer, 7, stream);
  Check(cuEventRecord(event, stream.get()));
  std::vector<Future<void>> copies(100);
  for (size_t i = 0; i < copies.size(); ++i) {
    copies[i] =
        service().Copy(host.Slice(i, 1), buffer.Slice(i, 1), {.after = event});
  }
  Future<void> other = service().Copy(unrelated, source);
  EXPECT_TRUE(other.WaitFor(absl::Seconds(5)));
  stream.Unblock();
  EXPECT_OK(other.Get());
  EXPECT_OK(GetAll(copies));
  EXPECT_TRUE(SameBytes(host, Bytes(100, 7)));
  cuEventDestroy(event);
}

TEST_F(ApplicationTest, NoFeatureThatTheDriverOffersFailsItsSelfTest) {
  StartWith({.devices = "cuda:0=64MiB"});
  for (const auto& [feature, reason] :
       device().properties().capabilities.off_reasons) {
    EXPECT_THAT(reason, testing::Not(HasSubstr("self-test"))) << feature;
  }
}

TEST_F(ApplicationTest, ACopyThatWaitsForAStreamBlocksOnlyOverlappingCopies) {
  StartWith({.devices = "cuda:0=8MiB", .max_pinned_bytes = 4 * kMiB});
  BusyStream stream;
  stream.Block();
  DeviceRef<uint8_t> buffer = OnDevice(4 * kMiB);
  Future<void> held =
      service().Copy(buffer, Pinned(4 * kMiB), {.after = stream.get()});
  Future<void> behind =
      service().Copy(OnDevice(2 * kMiB), buffer.Slice(0, 2 * kMiB));
  buffer = {};
  ExpectCopiesFinish();

  // Memory held by the blocked copies counts as in use, so these fail at once.
  EXPECT_THAT(device().Allocate<char>(4 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(service().AllocatePinned<char>(kMiB).Get(),
              StatusIs(Code::kResourceExhausted));
  held.Cancel();
  EXPECT_THAT(held.Get(), StatusIs(Code::kCancelled));
  EXPECT_OK(behind.Get());
  EXPECT_OK(device().Allocate<char>(8 * kMiB).Get());

  EXPECT_THAT(service()
                  .Copy(OnDevice(64), Pinned(64),
                        {.deadline = absl::Now() + absl::Milliseconds(5),
                         .after = stream.get()})
                  .Get(),
              StatusIs(Code::kDeadlineExceeded));
}

TEST_F(ApplicationTest, MemoryBlockedThroughAnotherDevicesCopyCountsAsInUse) {
  StartWith({.devices = "cuda:0=2x8MiB"});
  BusyStream stream;
  stream.Block();
  const DeviceRef<uint8_t> first = OnDevice(4 * kMiB, 0);
  const DeviceRef<uint8_t> second = OnDevice(4 * kMiB, 1);
  service().Copy(first, Pinned(4 * kMiB), {.after = stream.get()}).Detach();
  service().Copy(second, first).Detach();
  service().Copy(OnDevice(4 * kMiB, 1), second).Detach();
  EXPECT_THAT(device(1).Allocate<char>(4 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted));
  stream.Unblock();
  EXPECT_OK(device(1).Allocate<char>(4 * kMiB).Get());
}

TEST_F(ApplicationTest, PinnedMemoryIsFreeAsSoonAsTheStreamHasFinished) {
  StartWith({.devices = "cuda:0=8MiB", .max_pinned_bytes = 4 * kMiB});
  const DeviceRef<uint8_t> buffer = OnDevice(4 * kMiB);
  BusyStream stream;
  for (int i = 0; i < 10; ++i) {
    stream.Block();
    Future<void> up =
        service().Copy(buffer, Pinned(4 * kMiB), {.after = stream.get()});
    // Long enough for the device to sleep between polls.
    ASSERT_FALSE(up.WaitFor(absl::Milliseconds(10)));
    stream.Unblock();
    ASSERT_OK(service().AllocatePinned<char>(4 * kMiB).Get());
  }
}

TEST_F(ApplicationTest, ACancelledCopyAddsNoDependencyAndRemovesNone) {
  StartWith({.devices = "cuda:0=8MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const PinnedBuf<uint8_t> head = Pinned(16);
  BusyStream stream;
  stream.Block();
  service()
      .Copy(buffer.Slice(0, 16), PinnedPattern(16, 1), {.after = stream.get()})
      .Detach();
  std::array whole = {service().Copy(buffer, Pinned(64)),
                      service().Copy(buffer, Pinned(64))};
  for (Future<void>& copy : whole) {
    copy.Cancel();
    EXPECT_THAT(copy.Get(), StatusIs(Code::kCancelled));
  }
  Future<void> read_head = service().Copy(head, buffer.Slice(0, 16));
  EXPECT_OK(service().Copy(buffer.Slice(32, 16), Pinned(16)).Get());
  EXPECT_FALSE(read_head.ready());
  stream.Unblock();
  EXPECT_OK(read_head.Get());
  EXPECT_TRUE(SameBytes(head, Pattern(16, 1)));
}

TEST_F(ApplicationTest,
       CopiesWaitingToEnterAFullDependencyGraphCanBeCancelled) {
  StartWith({.devices = "cuda:0=8MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const PinnedBuf<uint8_t> source = Pinned(2048);
  BusyStream stream;
  stream.Block();
  // Each copy overlaps all the others but contains none, so the dependency
  // graph fills up.
  std::vector<Future<void>> copies(1600);
  for (size_t i = 0; i < copies.size(); ++i) {
    copies[i] = service().Copy(buffer.Slice(i, 2048), source,
                               {.after = i == 0 ? stream.get() : After()});
  }
  copies.back().Cancel();
  EXPECT_THAT(copies.back().Get(), StatusIs(Code::kCancelled));
  copies.pop_back();
  stream.Unblock();
  EXPECT_OK(GetAll(copies));
}

TEST_F(ApplicationTest, MemoryLastUsedOnStreamsComesBackWhenTheyAreDone) {
  StartWith({.devices = "cuda:0=1GiB"});
  std::array<BusyStream, 2> streams;
  for (BusyStream& stream : streams) stream.Block();
  for (int i = 0; i < 256; ++i) {
    const DeviceRef<uint8_t> buffer = OnDevice(4 * kMiB);
    Write(buffer.Slice(0, 64), 1, streams[i % 2]);
    ASSERT_OK(buffer.RecordUse(streams[i % 2].get()));
  }
  EXPECT_THAT(device().Allocate<char>(1).Get(),
              StatusIs(Code::kResourceExhausted));
  for (BusyStream& stream : streams) stream.Unblock();
  EXPECT_OK(device().Allocate<char>(kGiB).Get());
}

TEST_F(ApplicationTest, PoolsGrowAndShrinkBesideARunningKernel) {
  StartWith({.devices = "cuda:0=1GiB"});
  const Capabilities& can = device().properties().capabilities;
  if (!can.virtual_memory || !can.pinned_virtual_memory) {
    GTEST_SKIP() << "freeing slabs waits for kernels";
  }
  BusyStream stream;
  stream.Block();
  for (int round = 0; round < 3; ++round) {
    auto on_device = device().Allocate<char>(512 * kMiB);
    auto pinned = service().AllocatePinned<char>(64 * kMiB);
    ExpectCopiesFinish();
    EXPECT_OK(on_device.Get());
    EXPECT_OK(pinned.Get());
    Future<void> emptied = device().EmptyCache();
    EXPECT_OK(service().EmptyHostCache().Get());
    ExpectCopiesFinish();
    EXPECT_OK(emptied.Get());
  }
  EXPECT_EQ(cuStreamQuery(stream.get()), CUDA_ERROR_NOT_READY);
}

TEST_F(ApplicationTest, AnUrgentCopyFinishesBeforeQueuedBulkCopies) {
  StartWith({.devices = "cuda:0=1GiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(64 * kMiB);
  const PinnedBuf<uint8_t> pinned = Pinned(64 * kMiB);
  const DeviceRef<uint8_t> small = OnDevice(4096);
  const PinnedBuf<uint8_t> small_host = Pinned(4096);
  const CopyOptions urgent{.priority = Priority::kUrgent};
  for (const bool up : {true, false}) {
    std::vector<Future<void>> bulk(64);
    for (Future<void>& next : bulk) {
      next =
          up ? service().Copy(buffer, pinned) : service().Copy(pinned, buffer);
    }
    auto growth = service().AllocatePinned<char>(64 * kMiB);
    EXPECT_OK((up ? service().Copy(small, small_host, urgent)
                  : service().Copy(small_host, small, urgent))
                  .Get());
    EXPECT_GT(Must(device().Stats()).bytes_in_flight, 0);
    std::for_each(bulk.rbegin(), bulk.rend(),
                  std::mem_fn(&Future<void>::Cancel));
    EXPECT_OK(device().Synchronize().Get());
  }
}

TEST_F(ApplicationTest, TheApplicationsFreeBlocksNoCallerAndNoDeadline) {
  StartWith(
      {.devices = "cuda:0=64MiB", .stall_timeout = absl::Milliseconds(500)});
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const DeviceRef<uint8_t> scratch = OnDevice(4096);
  const PinnedBuf<uint8_t> host = PinnedPattern(4096, 1);
  CUdeviceptr theirs = 0;
  Check(cuMemAlloc(&theirs, 4096));
  CUcontext context = nullptr;
  Check(cuCtxGetCurrent(&context));
  BusyStream stream;
  stream.Block();
  const std::jthread freeing([&] {
    cuCtxSetCurrent(context);
    cuMemFree(theirs);
  });

  // Copies meet their deadline until the other thread is inside cuMemFree.
  const auto is_late = [&] {
    return absl::IsDeadlineExceeded(
        service()
            .Copy(scratch, host,
                  {.deadline = absl::Now() + absl::Milliseconds(600)})
            .Get());
  };
  EXPECT_TRUE(Eventually(is_late));
  Future<void> up = service().Copy(buffer, host);
  EXPECT_TRUE(Eventually(
      [&] { return Must(device().Stats()).health == Health::kStalled; }));
  EXPECT_FALSE(up.ready());

  stream.Unblock();
  EXPECT_OK(up.Get());
  EXPECT_TRUE(Eventually([&] { return device().Health().cause.ok(); }));
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(ApplicationTest, WrapAcceptsOnlyRangesWithinADeviceAllocation) {
  StartWith({.devices = "cuda:0=64MiB"});
  CUdeviceptr address = 0;
  Check(cuMemAlloc(&address, 2 * kMiB));
  auto* const pointer = reinterpret_cast<uint8_t*>(address);
  const DeviceRef<uint8_t> wrapped = device().Wrap(pointer, 2 * kMiB);
  ASSERT_OK(service().Copy(wrapped, HostBuf(Pattern(2 * kMiB, 1))).Get());
  Bytes seen(2 * kMiB);
  Check(cuMemcpyDtoH(seen.data(), address, seen.size()));
  EXPECT_TRUE(SameBytes(seen, Pattern(2 * kMiB, 1)));

  const auto refused = StatusIs(Code::kInvalidArgument);
  EXPECT_THAT(device().Wrap(pointer, 2 * kMiB + 1).status(), refused);
  EXPECT_THAT(device().Wrap(seen.data(), 16).status(), refused);
  Check(cuMemFree(address));
}

TEST_F(ApplicationTest, AnArenaReusesMemoryOnlyInStreamOrder) {
  StartWith({.devices = "cuda:0=4MiB"});
  std::array<BusyStream, 2> streams;
  const auto [first, second] = std::array{streams[0].get(), streams[1].get()};
  Arena arena(device());
  const auto no_room = StatusIs(Code::kResourceExhausted);

  streams[0].Block();
  void* const pointer = Must(arena.Allocate(4 * kMiB, first));
  EXPECT_OK(arena.Free(pointer, first));
  EXPECT_EQ(Must(arena.Allocate(4 * kMiB, first)), pointer);

  // Memory freed on another stream is unusable until that stream reaches the
  // free.
  streams[1].Block();
  EXPECT_OK(arena.Free(pointer, second));
  EXPECT_THAT(arena.Allocate(kMiB, first), no_room);
  streams[1].Unblock();
  EXPECT_OK(arena.Free(Must(arena.Allocate(kMiB, first)), first));

  // An idle slab cannot move to another stream while its own stream is busy.
  EXPECT_THAT(arena.Allocate(kMiB, second), no_room);
  streams[0].Unblock();
  void* const moved = Must(arena.Allocate(kMiB, second));
  EXPECT_OK(arena.Forget(second));
  EXPECT_OK(arena.Free(moved, first));
  EXPECT_THAT(arena.Allocate(1, CU_STREAM_PER_THREAD),
              StatusIs(Code::kInvalidArgument));
}

TEST_F(ApplicationTest, AnArenaWaitsToReclaimItsIdleSlabsForALargerAllocation) {
  StartWith({.devices = "cuda:0=128MiB"});
  BusyStream stream;
  Arena arena(device());
  stream.Block();
  for (const size_t bytes : {40 * kMiB, 44 * kMiB}) {
    EXPECT_OK(
        arena.Free(Must(arena.Allocate(bytes, stream.get())), stream.get()));
  }
  const std::jthread finisher([&] {
    EXPECT_TRUE(Eventually([&] { return DeviceStats().refusals != 0; }));
    stream.Unblock();
  });
  EXPECT_OK(arena.Allocate(100 * kMiB, stream.get()));
}

TEST_F(ApplicationTest, AnArenaRefusesAStreamThatIsCapturing) {
  StartWith({.devices = "cuda:0=128MiB"});
  const BusyStream used;
  const BusyStream fresh;
  Arena arena(device());
  const auto refused = StatusIs(Code::kInvalidArgument, HasSubstr("capturing"));
  void* const pointer = Must(arena.Allocate(kKiB, used.get()));
  for (CUstream stream : {used.get(), fresh.get()}) {
    Check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_THAT(arena.Allocate(kKiB, stream), refused);
    EXPECT_THAT(arena.Free(pointer, stream), refused);
    // This thread has no context, and no slab of its own.
    OnThreads(1, [&](int /*thread*/) {
      EXPECT_THAT(arena.Allocate(kKiB, stream), refused);
      EXPECT_THAT(arena.Free(pointer, stream), refused);
    });
    CUgraph graph = nullptr;
    Check(cuStreamEndCapture(stream, &graph));
    Check(cuGraphDestroy(graph));
  }
  EXPECT_OK(arena.Free(pointer, used.get()));
}

TEST_F(ApplicationTest, AConsumerOfATensorSeesAPendingUpload) {
  StartWith({.devices = "cuda:0=8MiB"});
  const DeviceRef<uint8_t> buffer = DevicePattern(kKiB, 1);
  const PinnedBuf<uint8_t> host = PinnedPattern(kKiB, 2);
  BusyStream stream;
  stream.Block();
  Future<void> upload = service().Copy(buffer, host, {.after = stream.get()});
  std::atomic<bool> has_read = false;
  const std::jthread finisher([&] {
    EXPECT_TRUE(Eventually(
        [&] { return has_read || device().Health().load.queue_depth > 1; }));
    stream.Unblock();
  });
  const DLPackTensor tensor = Must(ToDLPack(service(), buffer, {1024}));
  Bytes seen(kKiB);
  Check(cuMemcpyDtoH(seen.data(), Address(tensor->dl_tensor.data), kKiB));
  has_read = true;
  EXPECT_TRUE(SameBytes(seen, host));
  EXPECT_OK(upload.Get());
}

TEST_F(ApplicationTest, ATensorsMemoryOutlastsItsConsumersKernels) {
  int version = 0;
  Check(cuDriverGetVersion(&version));
  if (version < 12050) GTEST_SKIP() << "the deleter would wait for the kernel";
  StartWith({.devices = "cuda:0=8MiB"});
  BusyStream consumers;
  DLPackTensor tensor = Must(ToDLPack(service(), OnDevice(8 * kMiB),
                                      {static_cast<int64_t>(8 * kMiB)}));
  consumers.Block();
  tensor.reset();
  EXPECT_THAT(device().Allocate<int>(1).Get(),
              StatusIs(Code::kResourceExhausted));
  consumers.Unblock();
  EXPECT_OK(device().Allocate<int>(1, {.wait = kLongWait}).Get());
}

TEST_F(ApplicationTest, ListsOnInterleavedBlocksDoNotWaitForEachOther) {
  constexpr size_t kBlock = 72;
  StartWith({.devices = "cuda:0=8MiB"});
  const DeviceRef<uint8_t> cache = DevicePattern(8 * kBlock, 1);
  const PinnedBuf<uint8_t> host = PinnedPattern(8 * kBlock, 2);
  const std::array<BlockMove, 3> even = {{{6, 6}, {0, 0}, {2, 2}}};
  const std::array<BlockMove, 3> odd = {{{1, 1}, {7, 7}, {5, 5}}};
  BusyStream stream;
  stream.Block();
  Future<void> held = service().CopyMany(
      CopyList().AddBlocks(cache, host, kBlock, even), {.after = stream.get()});
  Future<void> behind =
      service().CopyMany(CopyList().AddBlocks(host, cache, kBlock, even));
  EXPECT_OK(
      service().CopyMany(CopyList().AddBlocks(host, cache, kBlock, odd)).Get());
  EXPECT_OK(service()
                .Copy(Pinned(2 * kBlock), cache.Slice(3 * kBlock, 2 * kBlock))
                .Get());
  EXPECT_FALSE(behind.ready());
  stream.Unblock();
  EXPECT_OK(behind.Get());
  EXPECT_TRUE(SameBytes(host.Slice(0, kBlock), Pattern(kBlock, 2)));
}

TEST_F(ApplicationTest, AGraphCaptureSurvivesTheServicesWork) {
  StartWith({.devices = "cuda:0=64MiB"});
  BusyStream stream;
  Check(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  const DeviceRef<uint8_t> captured = DevicePattern(64, 1);
  Write(captured, 7, stream);
  ExpectCopiesFinish();
  EXPECT_OK(device().EmptyCache().Get());
  EXPECT_OK(Generator(device()).Uniform(OnDevice(64).As<float>()).Get());
  EXPECT_TRUE(Must(Must(Event::Create(device())).Query()));
  EXPECT_THAT(OnDevice(1).RecordUse(stream.get()),
              StatusIs(Code::kInvalidArgument, HasSubstr("capturing")));
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(stream.get(), &graph), CUDA_SUCCESS);
  EXPECT_TRUE(HasPattern(captured, 1));

  CUgraphExec executable = nullptr;
  Check(cuGraphInstantiateWithFlags(&executable, graph, 0));
  Check(cuGraphLaunch(executable, stream.get()));
  Check(cuStreamSynchronize(stream.get()));
  EXPECT_TRUE(SameBytes(Download(captured), Bytes(64, 7)));
  cuGraphExecDestroy(executable);
  cuGraphDestroy(graph);
}

TEST_F(ApplicationTest, AGraphCapturedBeforeASpillReplaysAfterIt) {
  StartWith({.devices = "cuda:0=8MiB"});
  const AllocateOptions spillable = {.kind = AllocationKind::kSpillable};
  const auto input = Must(device().Allocate<uint8_t>(4 * kMiB, spillable));
  const auto output = Must(device().Allocate<uint8_t>(4 * kMiB, spillable));
  const Stream stream = Must(Stream::Create(device()));
  const Graph graph =
      Must(Graph::Capture(stream, {input, output}, [&](const Stream& on) {
        Check(cuMemcpyDtoDAsync(Address(output.data()), Address(input.data()),
                                4 * kMiB, on.cuda()));
        return absl::OkStatus();
      }));
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    OnDevice(8 * kMiB);
    EXPECT_EQ(DeviceStats().spill.spilled_bytes, 8 * kMiB);
    service().Copy(input, HostBuf(Pattern(4 * kMiB, seed))).Detach();
    {
      const Residency resident =
          Must(service().MakeResident({input}, {output}));
      ASSERT_OK(graph.Replay(stream));
    }
    // The replay has prolonged the residency, so this waits for it.
    EXPECT_OK(service().Spill({input, output}).Get());
    EXPECT_TRUE(HasPattern(output, seed));
  }
}

TEST_F(ApplicationTest, DeviceWorkIsCapturedAndReplayedAmongTheCopies) {
  StartWith({.devices = "cuda:0=64MiB"});
  const DeviceRef<uint8_t> input = OnDevice(kMiB);
  const DeviceRef<uint8_t> output = OnDevice(kMiB);
  const Graph graph = Must(Graph::Capture(
      Must(Stream::Create(device())), {input, output},
      [&](const Stream& stream) {
        Check(cuMemcpyDtoDAsync(Address(output.data()), Address(input.data()),
                                kMiB, stream.cuda()));
        return absl::OkStatus();
      }));
  for (uint64_t seed = 1; seed <= 10; ++seed) {
    service().Copy(input, HostBuf(Pattern(kMiB, seed))).Detach();
    device()
        .Submit([&](const Stream& stream) { return graph.Replay(stream); },
                {input}, {output})
        .Detach();
    ASSERT_TRUE(HasPattern(output, seed));
  }
}

// The fault makes the GPU unusable for the process, so this test must run
// alone.
TEST_F(ApplicationTest, AnIllegalAddressFailsAllThatIsQueued) {
  if (testing::UnitTest::GetInstance()->test_to_run_count() != 1)
    GTEST_SKIP() << "it needs a process of its own";
  StartWith({.devices = "cuda:0=64MiB,cpu=16MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const PinnedBuf<uint8_t> host = PinnedPattern(4096, 1);
  BusyStream stream;
  stream.Block();
  // Simulates an application bug: dropping a buffer that a stream will write.
  Write(Must(device().Allocate<uint8_t>(32 * kMiB)).Slice(16 * kMiB, 16 * kMiB),
        1, stream);
  ASSERT_OK(device().EmptyCache().Get());
  std::vector<Future<void>> queued(50);
  for (Future<void>& copy : queued)
    copy = service().Copy(buffer, host, {.after = stream.get()});
  stream.Unblock();

  for (Future<void>& copy : queued)
    EXPECT_THAT(copy.Get(),
                StatusIs(Code::kDataLoss, HasSubstr("ILLEGAL_ADDRESS")));
  EXPECT_TRUE(Eventually([&] { return device().Health().restart_needed; }));
  EXPECT_EQ(Must(service().Allocate<int>(1)).device(), 1);
  EXPECT_TRUE(SameBytes(host, Pattern(4096, 1)));
}

}  // namespace
}  // namespace berth::test
