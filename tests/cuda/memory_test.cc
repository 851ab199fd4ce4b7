// Pools and placement over the fake driver.

#include <array>
#include <memory>

#include "actors/reclaimable.h"
#include "cuda/fake_test.h"
#include "service/access.h"

namespace berth::test {
namespace {

using MemoryTest = FakeTest;
using Allocation = Future<DeviceRef<uint8_t>>;
using fake_cuda::FailCalls;
using fake_cuda::HeldCalls;

TEST_F(MemoryTest, PendingAllocationsAreSpreadEvenlyOverDevices) {
  Start({.devices = "cuda"}, {.gpu_bytes = 16 * kGiB});
  HeldCalls slow("cuMemCreate");
  std::vector<Allocation> pending(16);
  for (Allocation& next : pending) next = service().Allocate<uint8_t>(3 * kGiB);
  slow.WaitForArrivals(4);
  // Stats queues behind the placement decisions, but not behind the mapping.
  EXPECT_EQ(Must(device().Stats()).free_bytes, 4 * kGiB);
  slow.Release();

  std::array<int, 4> placed = {};
  std::vector<DeviceRef<uint8_t>> kept;
  for (Allocation& next : pending) {
    ++placed.at(kept.emplace_back(Must(next.Get())).device());
  }
  EXPECT_THAT(placed, testing::Each(4));
}

TEST_F(MemoryTest, PlacementFollowsAnotherProcessTakingAndFreeingMemory) {
  Start({.devices = "cuda:0,cuda:1", .policy = "least-loaded"},
        {.gpu_bytes = 16 * kGiB});
  fake_cuda::SetOutsideUse(0, 14 * kGiB);
  const DeviceRef<uint8_t> first = Must(service().Allocate<uint8_t>(4 * kGiB));
  EXPECT_EQ(first.device(), 1);
  EXPECT_THAT(
      service().Allocate<uint8_t>(13 * kGiB).Get(),
      StatusIs(Code::kResourceExhausted, HasSubstr("outside this service")));
  EXPECT_EQ(Must(device().Stats()).free_bytes, 2 * kGiB);

  Allocation waiter =
      service().Allocate<uint8_t>(13 * kGiB, {.wait = kLongWait});
  EXPECT_FALSE(waiter.WaitFor(absl::Milliseconds(20)));
  fake_cuda::SetOutsideUse(0, 0);
  EXPECT_EQ(Must(waiter.Get()).device(), 0);
  EXPECT_EQ(Must(service().Allocate<uint8_t>(kGiB)).device(), 0);
}

TEST_F(MemoryTest, OutsideUseIsTheLargerOfReservedAndMeasured) {
  Start({.devices = "cuda:0"});
  const Reservation booked = Must(service().Reserve(4 * kGiB));
  for (const auto& [measured, free] :
       {std::pair(3, 4), std::pair(6, 2), std::pair(0, 4)}) {
    fake_cuda::SetOutsideUse(0, measured * kGiB);
    ASSERT_OK(device().EmptyCache().Get());
    EXPECT_EQ(Must(device().Stats()).free_bytes, free * kGiB);
  }
}

TEST_F(MemoryTest, HeadroomIsLeftInTheDriverWhateverOthersTake) {
  Start({.devices = "cuda:0", .headroom_bytes = kGiB});
  fake_cuda::SetOutsideUse(0, 4 * kGiB);
  EXPECT_THAT(device().Allocate<char>(3 * kGiB + 1).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_OK(device().Allocate<char>(3 * kGiB).Get());
}

TEST_F(MemoryTest, GroupsKnowWhichDevicesShareAGpuOrALink) {
  const std::array<size_t, 2> counts = {1, 1};
  for (const bool linked : {true, false}) {
    Start({.devices = "cuda:0=2x1GiB,cuda:1=8MiB"}, {.peer_access = linked});
    const auto apart =
        Must(service().AllocateGroup<char>(counts, Spread::kDistinctGpus));
    EXPECT_EQ(std::max(apart[0].device(), apart[1].device()), 2);
    EXPECT_EQ(
        service().AllocateGroup<char>(counts, Spread::kLinkedGpus).Get().ok(),
        linked);
  }
}

TEST_F(MemoryTest, AGroupThatOneDeviceRefusesGivesBackTheRestAndMovesOn) {
  Start(
      {.devices = "cuda:0,cuda:1,cuda:2", .tenant_quotas = {{"t", 64 * kMiB}}});
  fake_cuda::SetOutsideUse(1, 8 * kGiB - 8 * kMiB);
  const auto group = Must(
      service().AllocateGroup<char>(std::array{32 * kMiB, 32 * kMiB},
                                    Spread::kDistinctGpus, {.tenant = "t"}));
  EXPECT_EQ(DeviceStats(1).refusals, 1);
  EXPECT_EQ(group[0].device() + group[1].device(), 2);
  EXPECT_NE(group[0].device(), 1);
  EXPECT_EQ(DeviceStats(0).buffers.current, 1);
}

TEST_F(MemoryTest, MemoryThatItsHolderReleasesJustBeforeARefusalIsUsed) {
  // Like a device that unblocks a copy just as the pool asks it.
  struct Releasing final : internal::Reclaimable {
    bool MayHaveSpare() const override {
      buffer = {};
      return false;
    }
    void ReleaseUnused() override {}

    mutable DeviceRef<uint8_t> buffer;
  };
  Start({.devices = "cuda:0=4MiB"});
  const auto holder = std::make_shared<Releasing>();
  holder->buffer = OnDevice(4 * kMiB);
  internal::Access::RuntimeOf(service())->device(0).reclaimables.Add(holder);
  EXPECT_OK(device().Allocate<uint8_t>(4 * kMiB).Get());
}

TEST_F(MemoryTest, AGroupThatWaitsOnFragmentedMemoryDoesNotSpin) {
  Start({.devices = "cuda:0=16MiB"});
  std::vector<DeviceRef<uint8_t>> buffers(16);
  for (auto& buffer : buffers) buffer = OnDevice(kMiB);
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i] = {};
  EXPECT_THAT(
      service()
          .AllocateGroup<char>(std::array{kMiB, 4 * kMiB}, Spread::kOneDevice,
                               {.wait = absl::Milliseconds(40)})
          .Get(),
      StatusIs(Code::kDeadlineExceeded));
  // The group is tried a few times on arrival, and then once per timer tick.
  EXPECT_LE(DeviceStats().refusals, 10);
}

TEST_F(MemoryTest, AStaleFreeMemoryReadingRefusesNothingThatFits) {
  Start({.devices = "cuda:0"});
  fake_cuda::SetOutsideUse(0, 7 * kGiB);
  EXPECT_THAT(device().Allocate<char>(4 * kGiB).Get(),
              StatusIs(Code::kResourceExhausted));
  fake_cuda::SetOutsideUse(0, 0);
  EXPECT_OK(device().Allocate<char>(4 * kGiB).Get());
}

TEST_F(MemoryTest, QueuedWorkSteersPlacementAway) {
  Start({.devices = "cuda:0,cuda:1"});
  const std::array held = {OnDevice(64 * kMiB, 0), OnDevice(128 * kMiB, 1)};
  EXPECT_EQ(Must(service().Allocate<char>(1)).device(), 0);
  fake_cuda::PausedGpu paused(0);
  Future<void> busy = service().Copy(held[0], Pinned(64 * kMiB));
  Flush();
  EXPECT_EQ(Must(service().Allocate<char>(1)).device(), 1);
}

TEST_F(MemoryTest, AnAllocationWaitsForCopiesThatHoldDroppedMemory) {
  Start({.devices = "cuda:0=8MiB", .max_pinned_bytes = 8 * kMiB});
  fake_cuda::PausedGpu paused(0);
  service().Copy(OnDevice(8 * kMiB), Pinned(8 * kMiB)).Detach();

  EXPECT_THAT(
      service().Allocate<char>(kMiB, {.wait = absl::Milliseconds(5)}).Get(),
      StatusIs(Code::kDeadlineExceeded));
  Allocation cancelled = device().Allocate<uint8_t>(kMiB);
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));

  Allocation on_device = service().Allocate<uint8_t>(8 * kMiB);
  auto pinned = service().AllocatePinned<uint8_t>(8 * kMiB);
  EXPECT_EQ(DeviceStats().buffers.current, 1);
  EXPECT_EQ(HostStats().buffers.current, 1);
  EXPECT_FALSE(on_device.ready() || pinned.ready());
  paused.Resume();
  EXPECT_OK(on_device.Get());
  EXPECT_OK(pinned.Get());
}

TEST_F(MemoryTest, AnAllocationDoesNotWaitForMemoryDroppedAfterIt) {
  Start(
      {.devices = "cuda:0=16MiB,cuda:1=16MiB", .max_pinned_bytes = 16 * kMiB});
  // Half of each page stays in use, so 4 MiB is free but never contiguous.
  std::vector<PinnedBuf<uint8_t>> buffers(16);
  for (auto& buffer : buffers) buffer = Pinned(kMiB);
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i] = {};
  fake_cuda::PausedGpu earlier(0);
  const fake_cuda::PausedGpu later(1);
  service().Copy(OnDevice(64, 0), Pinned(64)).Detach();
  auto large = service().AllocatePinned<char>(4 * kMiB);
  HostStats();
  service().Copy(OnDevice(64, 1), Pinned(64)).Detach();
  EXPECT_FALSE(large.ready());
  earlier.Resume();
  EXPECT_THAT(large.Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("whole pages")));
}

TEST_F(MemoryTest, CopiesAndCachedAllocationsGoOnWhileAPageIsMapped) {
  Start({.devices = "cuda:0", .prefill_device_bytes = 16 * kMiB});
  HeldCalls slow("cuMemCreate");
  Allocation large = device().Allocate<uint8_t>(kGiB, {.alignment = 16 * kMiB});
  slow.WaitForArrivals(1);
  const DeviceRef<uint8_t> none = OnDevice(0);
  EXPECT_EQ(Must(device().Stats()).queue_depth, 1);
  slow.Release();
  const DeviceRef<uint8_t> buffer = Must(large.Get()).Slice(0, 4096);

  HeldCalls again("cuMemCreate");
  large = device().Allocate<uint8_t>(kGiB);
  again.WaitForArrivals(1);
  EXPECT_OK(service().Copy(buffer, HostBuf(Pattern(4096, 1))).Get());
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(MemoryTest, AMappingThatFailsHalfwayLeaksNothing) {
  Start({.devices = "cuda:0=64MiB", .max_pinned_bytes = 64 * kMiB});
  const fake_cuda::Usage before = fake_cuda::CurrentUsage();
  constexpr std::array kCalls = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
  for (int round = 0; round < 1000; ++round) {
    // Each buffer is two pages, and the fifth fails on its last call.
    const int call = round % 3;
    FailCalls(kCalls[call], CUDA_ERROR_OUT_OF_MEMORY, call == 2 ? 4 : 9);
    {
      std::vector<absl::StatusOr<PinnedBuf<char>>> buffers(8);
      for (auto& next : buffers)
        next = service().AllocatePinned<char>(4 * kMiB).Get();
      ASSERT_THAT(buffers[4], StatusIs(Code::kResourceExhausted));
      ASSERT_OK(buffers[5]);
    }
    ASSERT_OK(service().EmptyHostCache().Get());
  }
  EXPECT_EQ(HostStats().allocated_bytes.current, 0);
  EXPECT_EQ(fake_cuda::CurrentUsage(), before);
}

TEST_F(MemoryTest, ARefusalToPinGivesTheSizeAndTheReason) {
  for (const bool old : {false, true}) {
    Start({.devices = "cuda:0"}, old ? OldDriver() : fake_cuda::Config{});
    FailCalls(old ? "cuMemHostRegister" : "cuMemCreate",
              CUDA_ERROR_OUT_OF_MEMORY, 0, -1);
    EXPECT_THAT(service().AllocatePinned<char>(64 * kMiB).Get(),
                StatusIs(Code::kResourceExhausted,
                         AllOf(HasSubstr("67108864"),
                               HasSubstr("CUDA_ERROR_OUT_OF_MEMORY"))));
    EXPECT_EQ(HostStats().reserved_bytes.current, 0);
    fake_cuda::ClearFailures();
    EXPECT_OK(service().AllocatePinned<char>(64 * kMiB).Get());
  }
}

TEST_F(MemoryTest, PinnedMemoryIsOnTheDevicesNode) {
  Start({.devices = "cuda:0,cuda:1", .max_pinned_bytes = 8 * kMiB},
        {.numa_nodes = {0, 1}});
  for (const int near : {0, 1, 0}) {
    const auto buffer = Must(
        service().AllocatePinned<uint8_t>(8 * kMiB, {.near_device = near}));
    EXPECT_EQ(fake_cuda::NumaNodeOf(buffer.data()), near);
    EXPECT_OK(service().Copy(OnDevice(8 * kMiB, 1 - near), buffer).Get());
  }
}

TEST_F(MemoryTest, PinnedMemoryWorksWhereNumaBindingIsDenied) {
  // The driver cannot make host pages, and the host has no such node.
  Start({.devices = "cuda:0"},
        {.numa_nodes = {999}, .host_pages_result = CUDA_ERROR_NOT_PERMITTED});
  EXPECT_FALSE(device().properties().capabilities.pinned_virtual_memory);
  const DeviceRef<uint8_t> buffer = OnDevice(kMiB);
  ASSERT_OK(service().Copy(buffer, PinnedPattern(kMiB, 1)).Get());
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(MemoryTest, LargeAllocationsFitBesideSmallOnesWithoutVirtualMemory) {
  fake_cuda::Config driver = OldDriver();
  driver.gpu_bytes = 16 * kGiB;
  Start({.devices = "cuda:0"}, driver);
  EXPECT_FALSE(device().properties().capabilities.virtual_memory);
  OnDevice(11 * kGiB);
  std::vector<DeviceRef<uint8_t>> kept(30);
  for (auto& buffer : kept) buffer = OnDevice(16 * kMiB);
  EXPECT_OK(device().Allocate<uint8_t>(11 * kGiB).Get());
  EXPECT_OK(device().Allocate<uint8_t>(15 * kGiB).Get());
}

TEST_F(MemoryTest, NeighboursInDifferentSlabsAreNeverMerged) {
  Start({.devices = "cuda:0=16MiB", .max_pinned_bytes = 16 * kMiB},
        OldDriver());
  std::vector<DeviceRef<uint8_t>> buffers(8);
  CopyList list;
  for (auto& buffer : buffers) buffer = OnDevice(2 * kMiB);
  const PinnedBuf<uint8_t> source = PinnedPattern(16 * kMiB, 1);
  std::sort(buffers.begin(), buffers.end(),
            [](const auto& a, const auto& b) { return a.data() < b.data(); });
  for (size_t i = 0; i < buffers.size(); ++i) {
    list.Add(buffers[i], source.Slice(i * 2 * kMiB, 2 * kMiB));
  }
  const uint64_t before = fake_cuda::Submissions();
  ASSERT_OK(service().CopyMany(list).Get());
  EXPECT_EQ(fake_cuda::Submissions() - before, 8);
  EXPECT_TRUE(
      SameBytes(Download(buffers[7]), source.Slice(14 * kMiB, 2 * kMiB)));
}

TEST_F(MemoryTest, ShutdownGivesBackAllButTheLiveBuffers) {
  Start({.devices = "cuda:0=64MiB"});
  DeviceRef<uint8_t> live = OnDevice(2 * kMiB);
  const PinnedBuf<uint8_t> pinned = Pinned(1);
  OnDevice(32 * kMiB);
  service().Shutdown();
  EXPECT_EQ(fake_cuda::DeviceBytes(0), 2 * kMiB);
  // Only the stream for Probe remains, which lives as long as the context.
  EXPECT_EQ(fake_cuda::CurrentUsage().streams, 1);
  live = {};
  EXPECT_EQ(fake_cuda::DeviceBytes(0), 0);
}

using TenantMemoryTest = FakeTest;

TEST_F(TenantMemoryTest, OnlyAChangeOfTenantCostsAMemset) {
  Start({.devices = "cuda:0=4MiB"});
  const auto submissions_for = [&](const char* tenant) {
    const uint64_t before = fake_cuda::Submissions();
    Must(device().Allocate<uint8_t>(4 * kMiB, {.tenant = tenant}));
    return fake_cuda::Submissions() - before;
  };
  EXPECT_EQ(submissions_for(""), 0);
  EXPECT_EQ(submissions_for("a"), 1);
  EXPECT_EQ(submissions_for("a"), 0);
  EXPECT_EQ(submissions_for(""), 1);
  EXPECT_EQ(submissions_for(""), 0);
}

TEST_F(TenantMemoryTest, PagesThatComeBackFromTheDriverAreZeroed) {
  Start({.devices = "cuda:0=2x4MiB"}, {.poison_new_memory = true});
  Must(device(0).Allocate<uint8_t>(1, {.tenant = "a"}));
  for (const AllocationKind kind :
       {AllocationKind::kPooled, AllocationKind::kShareable,
        AllocationKind::kDedicated}) {
    const auto buffer = Must(device(1).Allocate<uint8_t>(4000, {.kind = kind}));
    EXPECT_TRUE(SameBytes(Download(buffer), Bytes(4000)));
  }
}

TEST_F(TenantMemoryTest, MemoryThatCouldNotBeZeroedIsZeroedTheNextTime) {
  Start({.devices = "cuda:0=4MiB"});
  DevicePattern(4 * kMiB, 1);
  fake_cuda::FailCalls("cuMemsetD8Async", CUDA_ERROR_INVALID_VALUE);
  EXPECT_FALSE(
      device().Allocate<uint8_t>(4 * kMiB, {.tenant = "b"}).Get().ok());
  const auto buffer =
      Must(device().Allocate<uint8_t>(4 * kMiB, {.tenant = "b"}));
  EXPECT_TRUE(SameBytes(Download(buffer), Bytes(4 * kMiB)));
}

}  // namespace
}  // namespace berth::test
