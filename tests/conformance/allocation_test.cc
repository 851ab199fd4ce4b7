// Device memory: the heap, placement, waiting and arenas.

#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <set>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

using AllocationTest = Conformance;
using Allocation = Future<DeviceRef<uint8_t>>;

uintptr_t Address(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

TEST_F(AllocationTest, SmallBuffersDoNotKeepAFreedLargeRangeFromReuse) {
  if (!HasRoomFor(16 * kGiB)) GTEST_SKIP() << "the GPU is too small";
  Start(1, 16 * kGiB);
  const absl::Status first =
      device().Allocate<uint8_t>(11 * kGiB).Get().status();
  if (ReasonOf(first) == Reason::kNeverFits &&
      device().properties().backend == "opencl")
    GTEST_SKIP() << "the driver allows no allocation so large";
  ASSERT_OK(first);
  std::vector<DeviceRef<uint8_t>> kept(30);
  for (auto& buffer : kept) buffer = OnDevice(16 * kMiB);
  EXPECT_OK(device().Allocate<uint8_t>(11 * kGiB).Get());
}

TEST_F(AllocationTest, EmptyBuffersCanBeAllocatedAndCopiedAndMapNothing) {
  Start(1, 64 * kMiB);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_OK_AND_ASSIGN(auto buffer, service().Allocate<float>(0).Get());
    ASSERT_OK_AND_ASSIGN(auto pinned, service().AllocatePinned<float>(0).Get());
    ASSERT_TRUE(buffer.ok() && buffer.empty() && buffer.device() == 0);
    ASSERT_OK(service().Copy(buffer, pinned).Get());
    ASSERT_OK(service().Copy(HostBuf<float>(0), buffer).Get());
  }
  for (const MemoryStats& stats : {DeviceStats(), HostStats()}) {
    EXPECT_EQ(stats.buffers.accumulated, 1000);
    EXPECT_EQ(stats.buffers.current, 0);
    EXPECT_EQ(stats.reserved_bytes.peak, 0);
  }
}

TEST_F(AllocationTest, HonoursValidAlignmentsAndRefusesOthers) {
  Start(1, 64 * kMiB);
  const DeviceRef<uint8_t> first = OnDevice(1);
  for (const AllocationKind kind :
       {AllocationKind::kPooled, AllocationKind::kDedicated}) {
    for (const size_t alignment : {size_t{32}, size_t{4096}, 2 * kMiB}) {
      const auto buffer = Must(device().Allocate<uint8_t>(
          100, {.alignment = alignment, .kind = kind}));
      EXPECT_EQ(Address(buffer.data()) % alignment, 0) << alignment;
    }
  }
  for (const size_t alignment : {0, 3}) {
    Allocation bad = service().Allocate<uint8_t>(1, {.alignment = alignment});
    EXPECT_TRUE(bad.ready());
    EXPECT_THAT(bad.Get(), StatusIs(Code::kInvalidArgument,
                                    HasSubstr(absl::StrCat("is ", alignment))));
  }
}

TEST_F(AllocationTest, SizeOverflowsAreRefusedAndTheMessageHasTheSizes) {
  Start(1, 64 * kMiB);
  constexpr size_t kHuge = std::numeric_limits<size_t>::max() - 1;
  const auto has_numbers = HasSubstr(absl::StrCat(kHuge, " elements of 8"));
  EXPECT_THAT(service().Allocate<double>(kHuge).Get(),
              StatusIs(Code::kInvalidArgument, has_numbers));
  EXPECT_THAT(service().AllocatePinned<double>(kHuge).Get(),
              StatusIs(Code::kInvalidArgument, has_numbers));
  EXPECT_THAT(service().Allocate<uint8_t>(kHuge).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(service().AllocatePinned<uint8_t>(kHuge).Get(),
              StatusIs(Code::kResourceExhausted));

  const DeviceRef<uint8_t> wrapped_round = OnDevice(16).Slice(kHuge, 4);
  EXPECT_EQ(wrapped_round.data(), nullptr);
  EXPECT_THAT(service().Copy(wrapped_round, Pinned(4)).Get(),
              StatusIs(Code::kOutOfRange, AllOf(HasSubstr(absl::StrCat(kHuge)),
                                                HasSubstr("in 16"))));
}

TEST_F(AllocationTest, StatsFollowAllocationsInOrderWithoutWaiting) {
  Start(1, 64 * kMiB);
  Allocation pending = service().Allocate<uint8_t>(8 * kMiB + 1);
  const MemoryStats stats = DeviceStats();
  EXPECT_EQ(stats.requested_bytes.current, 8 * kMiB + 1);
  EXPECT_EQ(stats.allocated_bytes.current, 8 * kMiB + 256);
  EXPECT_EQ(Must(device().Stats()).free_bytes, 56 * kMiB - 256);

  pending.Detach();
  const DeviceLoad load = Must(device().Stats());
  EXPECT_EQ(load.free_bytes, 64 * kMiB);
  EXPECT_EQ(load.total_bytes, 64 * kMiB);
  EXPECT_EQ(load.queue_depth + load.active_streams + load.bytes_in_flight, 0);
  EXPECT_EQ(load.compute_capability, device().properties().compute_capability);

  EXPECT_GT(DeviceStats().reserved_bytes.current, 8 * kMiB);
  device().EmptyCache().Detach();
  EXPECT_EQ(DeviceStats().reserved_bytes.current, 0);
}

TEST_F(AllocationTest, ALargeBufferFitsInFragmentedFreeMemory) {
  Start(1, 64 * kMiB);
  if (!can().virtual_memory) GTEST_SKIP() << "no virtual memory";
  std::vector<DeviceRef<uint8_t>> buffers(16);
  for (auto& buffer : buffers) buffer = OnDevice(4 * kMiB);
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i] = {};
  ASSERT_OK(service().Copy(buffers[1], HostBuf(Pattern(4 * kMiB, 1))).Get());

  const DeviceRef<uint8_t> large = DevicePattern(32 * kMiB, 2);
  EXPECT_TRUE(HasPattern(large, 2));
  EXPECT_TRUE(HasPattern(buffers[1], 1));
  EXPECT_EQ(DeviceStats().reserved_bytes.peak, 64 * kMiB);
}

TEST_F(AllocationTest, ZeroedMemoryIsZeroEvenWhenReused) {
  Start(1, 8 * kMiB);
  DevicePattern(8 * kMiB, 1);
  const auto zeroed =
      Must(service().Allocate<uint8_t>(8 * kMiB, {.zeroed = true}));
  EXPECT_TRUE(SameBytes(Download(zeroed), Bytes(8 * kMiB)));
}

TEST_F(AllocationTest, DedicatedAndShareableBuffersCountAgainstCapacity) {
  Start(1, 16 * kMiB);
  for (const AllocationKind kind :
       {AllocationKind::kDedicated, AllocationKind::kShareable}) {
    OnDevice(16 * kMiB);  // Leaves the cache full.
    auto buffer = device().Allocate<uint8_t>(12 * kMiB, {.kind = kind}).Get();
    if (kind == AllocationKind::kShareable &&
        !device().properties().capabilities.shareable_memory) {
      EXPECT_THAT(buffer, StatusIs(Code::kUnimplemented));
      continue;
    }
    ASSERT_OK(buffer);
    ASSERT_OK(service().Copy(*buffer, HostBuf(Pattern(12 * kMiB, 1))).Get());
    EXPECT_TRUE(HasPattern(*buffer, 1));
    EXPECT_THAT(device().Allocate<uint8_t>(6 * kMiB).Get(),
                StatusIs(Code::kResourceExhausted));
  }
  EXPECT_EQ(DeviceStats().reserved_bytes.peak, 16 * kMiB);
}

TEST_F(AllocationTest, PrefillMapsBeforeTheFirstRequest) {
  Start(1, 64 * kMiB,
        {.prefill_device_bytes = 48 * kMiB, .prefill_pinned_bytes = 16 * kMiB});
  OnDevice(8 * kMiB);
  EXPECT_EQ(DeviceStats().reserved_bytes.accumulated, 48 * kMiB);
  EXPECT_EQ(DeviceStats().buffers.accumulated, 1);
  auto cached = service().AllocatePinned<uint8_t>(8 * kMiB);
  EXPECT_TRUE(cached.ready());
  EXPECT_OK(cached.Get());
}

TEST_F(AllocationTest, ARefusalSaysWhyForEachDevice) {
  Start(2, 8 * kMiB);
  const auto held = std::array{OnDevice(6 * kMiB, 0), OnDevice(4 * kMiB, 1)};
  EXPECT_THAT(
      service().Allocate<uint8_t>(5 * kMiB).Get(),
      StatusIs(Code::kResourceExhausted,
               AllOf(HasSubstr("5242880"), HasSubstr("device 0: 2097152 of"),
                     HasSubstr("device 1: 4194304 of"))));

  Allocation never = service().Allocate<uint8_t>(9 * kMiB, {.wait = kLongWait});
  EXPECT_TRUE(never.ready());
  EXPECT_THAT(never.Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("never fit")));
}

TEST_F(AllocationTest, ConcurrentRequestsFillEveryDeviceExactly) {
  Start(4, 32 * kMiB);
  std::array<std::vector<Allocation>, 8> pending;
  OnThreads(8, [&](int thread) {
    for (int i = 0; i < 8; ++i) {
      pending[thread].push_back(service().Allocate<uint8_t>(2 * kMiB));
    }
  });
  std::array<int, 4> placed = {};
  std::vector<DeviceRef<uint8_t>> kept;
  for (auto& futures : pending) {
    for (Allocation& future : futures) {
      ++placed.at(kept.emplace_back(Must(future.Get())).device());
    }
  }
  EXPECT_THAT(placed, testing::Each(16));
}

TEST_F(AllocationTest, WaitersAreServedInOrderAsMemoryComesBack) {
  Start(1, 8 * kMiB);
  DeviceRef<uint8_t> held = OnDevice(8 * kMiB);
  Allocation first = service().Allocate<uint8_t>(8 * kMiB, {.wait = kLongWait});
  Allocation second = device().Allocate<uint8_t>(6 * kMiB, {.wait = kLongWait});
  // The third request's timeout shows that `first` and `second` are waiting.
  EXPECT_THAT(AfterItsWait([&] {
                return service().Allocate<uint8_t>(kMiB, {.wait = kMoment});
              }),
              StatusIs(Code::kDeadlineExceeded, HasSubstr("device 0: 0 of")));

  held = {};
  held = Must(first.Get());
  EXPECT_FALSE(second.ready());
  held = {};
  EXPECT_OK(second.Get());
}

TEST_F(AllocationTest, CancellingAWaiterAtAnyMomentLeavesNothingReserved) {
  Start(1, 8 * kMiB);
  DeviceRef<uint8_t> held = OnDevice(8 * kMiB);
  for (int i = 0; i < 200; ++i) {
    Allocation waiter = service().Allocate<uint8_t>(kMiB, {.wait = kLongWait});
    waiter.WaitFor(absl::Microseconds(i));
    waiter.Cancel();
    ASSERT_THAT(waiter.Get(), StatusIs(Code::kCancelled));
  }
  held = {};
  EXPECT_OK(service().Allocate<uint8_t>(8 * kMiB).Get());
}

TEST_F(AllocationTest, AFullWaitQueueRefusesWaitersButNotCopies) {
  Start(1, 8 * kMiB, {.max_queued_requests = 2, .max_waiting_requests = 2});
  const DeviceRef<uint8_t> held = OnDevice(8 * kMiB);
  std::array<Allocation, 3> waiters;
  for (Allocation& waiter : waiters) {
    waiter = service().Allocate<uint8_t>(kMiB, {.wait = kLongWait});
  }
  ASSERT_TRUE(waiters[2].ready());
  EXPECT_EQ(ReasonOf(waiters[2].Get().status()), Reason::kQueueFull);
  EXPECT_OK(service().Copy(held.Slice(0, 16), Pinned(16)).Get());
}

TEST_F(AllocationTest, ALargeWaiterIsNotStarvedBySmallRequests) {
  Start(1, 16 * kMiB);
  std::array<DeviceRef<uint8_t>, 2> small = {OnDevice(2 * kMiB),
                                             OnDevice(2 * kMiB)};
  Allocation large =
      service().Allocate<uint8_t>(16 * kMiB, {.wait = kLongWait});
  // Unless Berth refuses some, one of the small buffers is always live.
  for (int i = 0; i < 100000 && !large.ready(); ++i) {
    small[i % 2] = {};
    small[i % 2] =
        service().Allocate<uint8_t>(2 * kMiB).Get().value_or(small[i % 2]);
  }
  ASSERT_TRUE(large.ready());
  EXPECT_OK(large.Get());
}

TEST_F(AllocationTest, ArenaHandsOutDisjointMemoryOnManyThreads) {
  Start(1, 256 * kMiB);
  Arena arena(device(), {.slab_bytes = 4 * kMiB});
  std::array<std::vector<std::pair<uintptr_t, size_t>>, 4> live;
  OnThreads(4, [&](int thread) {
    std::mt19937 random(thread);
    for (int i = 0; i < 3000; ++i) {
      const size_t bytes = 1 + random() % 100000;
      auto& own = live[thread];
      own.emplace_back(Address(Must(arena.Allocate(bytes))), bytes);
      if (own.size() <= 100) continue;
      std::swap(own[random() % own.size()], own.back());
      EXPECT_OK(arena.Free(reinterpret_cast<void*>(own.back().first)));
      own.pop_back();
    }
  });
  std::set<std::pair<uintptr_t, size_t>> all;
  for (const auto& own : live) all.insert(own.begin(), own.end());
  ASSERT_EQ(all.size(), 400);
  EXPECT_EQ(DeviceStats().allocated_bytes.current, arena.leased_bytes());
  uintptr_t end = 0;
  for (const auto& [start, bytes] : all) {
    EXPECT_GE(start, std::exchange(end, start + bytes));
    EXPECT_OK(arena.Free(reinterpret_cast<void*>(start)));
  }
  EXPECT_EQ(arena.allocated_bytes(), 0);
  arena.Trim();
  EXPECT_TRUE(OnceStreamsAreSeenIdle(
      [&] { return DeviceStats().allocated_bytes.current == 0; }));
}

TEST_F(AllocationTest, ArenaReleasesIdleSlabsToAWaitingAllocation) {
  Start(1, 32 * kMiB);
  Arena arena(device());
  void* const pointer = Must(arena.Allocate(kMiB));
  EXPECT_THAT(device().Allocate<uint8_t>(kMiB).Get(),
              StatusIs(Code::kResourceExhausted));
  Allocation waiter =
      service().Allocate<uint8_t>(32 * kMiB, {.wait = kLongWait});
  EXPECT_OK(arena.Free(pointer));
  EXPECT_OK(waiter.Get());

  EXPECT_OK(arena.Free(Must(arena.Allocate(kMiB))));
  DeviceRef<uint8_t> most;
  EXPECT_TRUE(OnceStreamsAreSeenIdle([&] {
    most = device().Allocate<uint8_t>(30 * kMiB).Get().value_or(most);
    return !most.empty();
  }));
  EXPECT_OK(arena.Allocate(kMiB));  // Less than a whole slab is left.
}

TEST_F(AllocationTest, ArenaRefusesMisuse) {
  Start(1, 32 * kMiB);
  Arena arena(device());
  void* const pointer = Must(arena.Allocate(100, {}, 4096));
  EXPECT_EQ(Address(pointer) % 4096, 0);
  EXPECT_OK(arena.Free(pointer));
  EXPECT_THAT(arena.Free(pointer), StatusIs(Code::kInvalidArgument));
  EXPECT_THAT(arena.Allocate(1, {}, 3), StatusIs(Code::kInvalidArgument));
  EXPECT_THAT(arena.Allocate(std::numeric_limits<size_t>::max()),
              StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(Arena(device(7)).Allocate(1), StatusIs(Code::kOutOfRange));
}

}  // namespace
}  // namespace berth::test
