// What a scheduler uses: hints, groups, reservations, quotas, drains and
// policies.

#include <array>
#include <atomic>
#include <limits>
#include <set>
#include <stdexcept>

#include "berth/policy.h"
#include "conformance/conformance.h"

namespace berth::test {
namespace {

using Allocation = Future<DeviceRef<uint8_t>>;
using Group = Future<std::vector<DeviceRef<uint8_t>>>;
using testing::ElementsAre;

class PlacementTest : public Conformance {
 protected:
  Allocation Ask(size_t mib, AllocateOptions options = {}) {
    return service().Allocate<uint8_t>(mib * kMiB, options);
  }
  Group AskGroup(std::vector<size_t> mibs, Spread spread,
                 AllocateOptions options = {}) {
    for (size_t& size : mibs) size *= kMiB;
    return service().AllocateGroup<uint8_t>(mibs, spread, options);
  }
  // Returns once every earlier allocation is granted or waiting. It asks for a
  // whole device, a request that follows them to each device actor and back.
  void Settle() {
    constexpr int kBeforeAllWaiters = std::numeric_limits<int>::max();
    service()
        .Reserve(kWholeDevice, {.priority = kBeforeAllWaiters})
        .Get()
        .IgnoreError();
  }

  // Whether devices 0 and 1 count as two GPUs.
  bool HasTwoGpus() {
    return BackendName() == "cpu" ||
           device(0).properties().ordinal != device(1).properties().ordinal;
  }
};

TEST_F(PlacementTest, HintsRuleDevicesOutAndExplainSaysWhy) {
  Start(3, 16 * kMiB);
  const auto held = std::array{OnDevice(8 * kMiB, 1), OnDevice(2 * kMiB, 2)};
  EXPECT_EQ(Must(Ask(2, {.devices = {1, 2}})).device(), 2);
  EXPECT_EQ(Must(Ask(2, {.near = held[0]})).device(), 1);
  EXPECT_EQ(Must(service().Choose({.devices = {1, 2}})), 2);

  const AllocateOptions picky{.devices = {1, 2}, .min_free_bytes = 7 * kMiB};
  const Explanation verdicts =
      Must(service().Explain<uint8_t>(2 * kMiB, picky));
  ASSERT_EQ(verdicts.size(), 3);
  EXPECT_EQ(verdicts[0].why_not, "not among the allowed devices");
  EXPECT_THAT(verdicts[1].why_not, HasSubstr("7340032 must stay"));
  EXPECT_EQ(verdicts[1].score, std::nullopt);
  EXPECT_EQ(verdicts[2].score, 0.25);

  EXPECT_THAT(device(1).Allocate<uint8_t>(2 * kMiB, picky).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("must stay")));
  EXPECT_THAT(
      Ask(1, {.wait = kLongWait, .min_compute_capability = {99, 0}}).Get(),
      StatusIs(Code::kResourceExhausted, HasSubstr("is below 99.0")));
  EXPECT_THAT(Ask(1, {.devices = {7}}).Get(), StatusIs(Code::kInvalidArgument));
  EXPECT_EQ(DeviceStats(0).buffers.accumulated, 0);
}

TEST_F(PlacementTest, WaitersAreServedByPriorityAndThenArrival) {
  Start(1, 8 * kMiB);
  DeviceRef<uint8_t> held = OnDevice(8 * kMiB);
  std::array waiters = {Ask(6, {.wait = kLongWait}),
                        Ask(8, {.wait = kLongWait, .priority = 5}),
                        Ask(5, {.wait = kLongWait})};
  Settle();
  for (const int next : {1, 0, 2}) {
    held = {};
    held = Must(waiters[next].Get());
  }
  EXPECT_EQ(held.size(), 5 * kMiB);
}

TEST_F(PlacementTest, ShortLivedAllocationsKeepPassingALargeWaiter) {
  Start(1, 32 * kMiB);
  DeviceRef<uint8_t> job = OnDevice(20 * kMiB);
  Allocation waiter = Ask(20, {.wait = kLongWait});
  Settle();
  for (int i = 0; i < 200; ++i) ASSERT_OK(Ask(2).Get());
  job = {};
  EXPECT_OK(waiter.Get());
}

TEST_F(PlacementTest, LaterRequestsTakeAllThatAWaiterWillNotNeed) {
  Start(1, 64 * kMiB);
  DeviceRef<uint8_t> held = OnDevice(32 * kMiB);
  Allocation waiter = Ask(48, {.wait = kLongWait});
  Settle();
  std::vector<DeviceRef<uint8_t>> small(128);
  for (auto& buffer : small) buffer = OnDevice(64 * kKiB);
  Arena arena(device(), {.slab_bytes = 4 * kMiB});
  EXPECT_OK(arena.Allocate(4 * kMiB));
  const auto group = Must(AskGroup({2, 2}, Spread::kOneDevice));
  EXPECT_THAT(service().Reserve(1).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("earlier request")));
  held = {};
  small.clear();
  EXPECT_OK(waiter.Get());
}

TEST_F(PlacementTest, AWaiterIsServedBesideADeviceThatNeverEmpties) {
  Start(2, 32 * kMiB);
  const DeviceRef<uint8_t> permanent = OnDevice(6 * kMiB, 0);
  std::array jobs = {OnDevice(4 * kMiB, 1), OnDevice(4 * kMiB, 1),
                     OnDevice(4 * kMiB, 1)};
  Allocation waiter = Ask(30, {.wait = kLongWait});
  Settle();
  for (size_t i = 0; i < 30; ++i) {
    jobs[i % jobs.size()] = {};
    jobs[i % jobs.size()] = Ask(4).Get().value_or(DeviceRef<uint8_t>());
  }
  ASSERT_TRUE(waiter.WaitFor(absl::Minutes(1)));
  EXPECT_EQ(Must(waiter.Get()).device(), 1);
}

TEST_F(PlacementTest, AGroupIsAllOrNothing) {
  Start(2, 16 * kMiB);
  const DeviceRef<uint8_t> held = OnDevice(10 * kMiB, 0);
  auto together =
      Must(AskGroup({2, 8, 4}, Spread::kOneDevice, {.zeroed = true}));
  ASSERT_EQ(together.size(), 3);
  for (const auto& buffer : together) EXPECT_EQ(buffer.device(), 1);
  EXPECT_TRUE(SameBytes(Download(together[1]), Bytes(8 * kMiB)));

  EXPECT_THAT(AskGroup({4, 4}, Spread::kOneDevice).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(AskGroup({4, 4}, Spread::kDistinctGpus).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(
      AskGroup({1, 1, 1}, Spread::kDistinctGpus, {.wait = kLongWait}).Get(),
      StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(AskGroup({}, Spread::kOneDevice).Get(),
              StatusIs(Code::kInvalidArgument));
  EXPECT_EQ(DeviceStats(0).buffers.current, 1);
  EXPECT_EQ(DeviceStats(1).buffers.current, 3);
}

TEST_F(PlacementTest, AGroupOnDistinctGpusPutsEachMemberWhereItFits) {
  Start(2, 16 * kMiB);
  if (!HasTwoGpus()) GTEST_SKIP() << "there is one GPU";
  const DeviceRef<uint8_t> held = OnDevice(10 * kMiB, 0);
  auto together = Must(AskGroup({2, 8, 4}, Spread::kOneDevice));
  Settle();
  together.clear();  // Must make room for the next group.
  const auto apart = Must(AskGroup({4, 12}, Spread::kDistinctGpus));
  EXPECT_EQ(apart[0].device(), 0);
  EXPECT_EQ(apart[1].device(), 1);
}

TEST_F(PlacementTest, CancellingAWaitingGroupEndsItAndAllocatesNothing) {
  Start(1, 8 * kMiB);
  DeviceRef<uint8_t> held = OnDevice(4 * kMiB);
  Group group = AskGroup({2, 4}, Spread::kOneDevice, {.wait = kLongWait});
  Settle();
  EXPECT_FALSE(group.ready());
  group.Cancel();
  ASSERT_TRUE(group.WaitFor(absl::Minutes(1)));
  EXPECT_THAT(group.Get(), StatusIs(Code::kCancelled));
  held = {};
  EXPECT_OK(Ask(8, {.wait = absl::Minutes(1)}).Get());
}

TEST_F(PlacementTest, CompetingGroupsNeverDeadlockOrLeakWhileCancelsRace) {
  Start(2, 8 * kMiB);
  if (!HasTwoGpus()) GTEST_SKIP() << "there is one GPU";
  OnThreads(4, [&](int thread) {
    for (int i = 0; i < 100; ++i) {
      Group group =
          AskGroup({6, 8}, Spread::kDistinctGpus, {.wait = kLongWait});
      if (thread != 0) {
        EXPECT_OK(group.Get());
        continue;
      }
      group.Cancel();
      EXPECT_THAT(group.Get(),
                  testing::AnyOf(IsOk(), StatusIs(Code::kCancelled)));
    }
  });
  EXPECT_EQ(DeviceStats(0).buffers.current + DeviceStats(1).buffers.current, 0);
}

TEST_F(PlacementTest, AReservationTakesCapacityAndMapsNothing) {
  Start(1, 16 * kMiB);
  OnDevice(16 * kMiB);  // Leaves the cache full.
  Reservation booked = Must(service().Reserve(12 * kMiB));
  EXPECT_EQ(booked.device(), 0);
  EXPECT_EQ(DeviceStats().reserved_bytes.current, 0);
  EXPECT_EQ(DeviceStats().booked_bytes, 12 * kMiB);
  EXPECT_EQ(Must(device().Stats()).free_bytes, 4 * kMiB);
  EXPECT_THAT(Ask(6).Get(), StatusIs(Code::kResourceExhausted,
                                     HasSubstr("12582912 reserved")));

  Allocation waiter = Ask(6, {.wait = kLongWait});
  booked = {};
  EXPECT_OK(waiter.Get());
}

TEST_F(PlacementTest, AWholeDeviceReservationNeedsAndKeepsAnEmptyDevice) {
  Start(2, 16 * kMiB);
  const DeviceRef<uint8_t> held = OnDevice(1, 0);
  const Reservation whole = Must(service().Reserve(kWholeDevice));
  EXPECT_EQ(whole.device(), 1);
  EXPECT_EQ(whole.bytes(), 16 * kMiB);
  EXPECT_THAT(device(1).Allocate<char>(1).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(service().Reserve(kWholeDevice).Get(),
              StatusIs(Code::kResourceExhausted));
}

TEST_F(PlacementTest, AGroupOfWholeDevicesWaitsUntilBothAreEmpty) {
  Start(2, 16 * kMiB);
  if (!HasTwoGpus()) GTEST_SKIP() << "there is one GPU";
  DeviceRef<uint8_t> held = OnDevice(1, 0);
  Reservation whole = Must(service().Reserve(kWholeDevice));
  auto both =
      service().ReserveGroup(std::array{kWholeDevice, kWholeDevice},
                             Spread::kDistinctGpus, {.wait = kLongWait});
  whole = {};
  EXPECT_FALSE(both.WaitFor(kMoment));
  held = {};
  const std::vector<Reservation> pair = Must(both.Get());
  EXPECT_EQ(pair[0].device() + pair[1].device(), 1);
}

TEST_F(PlacementTest, AQuotaLimitsItsTenantOnAllDevicesAndNobodyElse) {
  Start(2, 16 * kMiB, {.tenant_quotas = {{"ads", 10 * kMiB}}});
  DeviceRef<uint8_t> first = Must(Ask(6, {.tenant = "ads"}));
  const Reservation second =
      Must(service().Reserve(4 * kMiB, {.tenant = "ads"}));
  const auto over =
      StatusIs(Code::kResourceExhausted, HasSubstr("quota of 10485760"));
  EXPECT_THAT(device(1).Allocate<char>(1, {.tenant = "ads"}).Get(), over);
  EXPECT_THAT(Ask(12, {.wait = kLongWait, .tenant = "ads"}).Get(), over);

  Allocation waiter = Ask(2, {.wait = kLongWait, .tenant = "ads"});
  for (int i = 0; i < 200; ++i) ASSERT_OK(Ask(10, {.tenant = "search"}).Get());
  EXPECT_FALSE(waiter.ready());
  first = {};
  EXPECT_OK(waiter.Get());
  EXPECT_OK(Ask(6, {.tenant = "ads"}).Get());
}

TEST_F(PlacementTest, AWaiterOverTheDefaultQuotaBlocksNoNamedTenant) {
  Start(1, 16 * kMiB, {.tenant_quotas = {{"", 8 * kMiB}}});
  const DeviceRef<uint8_t> unnamed = Must(Ask(8, {}));
  DeviceRef<uint8_t> named = Must(Ask(8, {.tenant = "ads"}));
  const Allocation over_quota = Ask(8, {.wait = kLongWait});
  Allocation behind = Ask(8, {.wait = kLongWait, .tenant = "ads"});
  Settle();
  named = {};
  EXPECT_OK(behind.Get());
  EXPECT_FALSE(over_quota.ready());
}

TEST_F(PlacementTest, AQuotaCountsRoundingAndAlignment) {
  constexpr uint64_t kQuota = 4 * kMiB;
  Start(1, 64 * kMiB, {.tenant_quotas = {{"ads", kQuota}, {"tiny", 1024}}});
  const auto bytes_at_refusal = [&](AllocateOptions options) {
    std::vector<DeviceRef<char>> buffers;
    while (buffers.size() < 2000) {
      const auto buffer = service().Allocate<char>(1, options).Get();
      if (!buffer.ok()) break;
      buffers.push_back(*buffer);
    }
    return DeviceStats().allocated_bytes.current;
  };
  EXPECT_EQ(bytes_at_refusal({.tenant = "tiny"}), 1024);
  const std::vector<size_t> ones(5, 1);
  EXPECT_THAT(
      service()
          .AllocateGroup<char>(ones, Spread::kOneDevice, {.tenant = "tiny"})
          .Get(),
      StatusIs(Code::kResourceExhausted, HasSubstr("would take 1280")));
  const AllocateOptions aligned = {.alignment = 2048, .tenant = "tiny"};
  EXPECT_EQ(bytes_at_refusal(aligned), 0);
  EXPECT_THAT(Must(service().Explain<char>(1, aligned))[0].why_not,
              HasSubstr("would take 2048"));
  EXPECT_EQ(
      bytes_at_refusal({.kind = AllocationKind::kDedicated, .tenant = "ads"}),
      kQuota);
}

TEST_F(PlacementTest, AQuotaCountsThePageOfAShareableBuffer) {
  Start(1, 16 * kMiB, {.tenant_quotas = {{"ads", 1024}}});
  if (!device().properties().capabilities.shareable_memory)
    GTEST_SKIP() << "there is no shareable memory";
  auto buffer = service().Allocate<char>(
      1, {.kind = AllocationKind::kShareable, .tenant = "ads"});
  EXPECT_EQ(ReasonOf(buffer.Get().status()), Reason::kNeverFits);
}

TEST_F(PlacementTest, HeadroomIsSubtractedFromADevicesCapacity) {
  Start(1, 16 * kMiB, {.headroom_bytes = 4 * kMiB});
  EXPECT_EQ(Must(device().Stats()).total_bytes, 12 * kMiB);
  EXPECT_THAT(Ask(14).Get(), StatusIs(Code::kResourceExhausted));
  EXPECT_OK(Ask(12).Get());
}

TEST_F(PlacementTest, ADrainRefusesAllocationsLetsCopiesRunAndNamesHolders) {
  Start(2, 16 * kMiB);
  DeviceRef<uint8_t> held = Must(Ask(2, {.devices = {0}, .tenant = "ads"}));
  Arena arena(device(0), {.slab_bytes = 2 * kMiB});
  EXPECT_OK(arena.Free(Must(arena.Allocate(1))));
  Allocation waiter =
      device(0).Allocate<uint8_t>(16 * kMiB, {.wait = kLongWait});
  Settle();

  Future<void> drained = service().Drain(0);
  EXPECT_EQ(ReasonOf(device(0).Allocate<char>(1).Get().status()),
            Reason::kDraining);
  EXPECT_EQ(ReasonOf(waiter.Get().status()), Reason::kDraining);
  EXPECT_EQ(Must(device(0).Stats()).health, Health::kDraining);
  EXPECT_EQ(Must(Ask(1, {.near = held})).device(), 1);
  EXPECT_OK(service().Copy(held, Pinned(2 * kMiB)).Get());
  // The drain takes back the arena's idle slab.
  ASSERT_TRUE(Eventually(
      [&] { return DeviceStats().allocated_bytes.current == 2 * kMiB; }));
  EXPECT_THAT(
      AfterItsWait([&] { return service().Drain(0, kMoment); }),
      StatusIs(Code::kDeadlineExceeded,
               HasSubstr("2097152 bytes in all, held by tenant \"ads\"")));
  EXPECT_FALSE(drained.ready());
  held = {};
  EXPECT_OK(drained.Get());

  EXPECT_OK(service().Resume(0));
  held = OnDevice(1, 0);
  drained = service().Drain(0);
  EXPECT_OK(service().Resume(0));
  EXPECT_THAT(drained.Get(), StatusIs(Code::kCancelled));
  EXPECT_OK(device(0).Allocate<char>(1).Get());
  EXPECT_THAT(service().Drain(2).Get(), StatusIs(Code::kOutOfRange));

  drained = service().Drain(0);
  service().Shutdown();
  EXPECT_THAT(drained.Get(), StatusIs(Code::kCancelled));
}

TEST_F(PlacementTest, MigrateSaysWhenOnlyTheBuffersOwnDeviceIsAllowed) {
  Start(2, 8 * kMiB);
  EXPECT_THAT(service().Migrate(OnDevice(64, 1), {.devices = {1}}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("is on device 1")));
}

TEST_F(PlacementTest, AMigrationRunsInCallOrderWithCopiesToItsSource) {
  Start(2, 8 * kMiB);
  const DeviceRef<uint8_t> old = OnDevice(6 * kMiB, 0);
  DeviceRef<uint8_t> in_the_way = OnDevice(4 * kMiB, 1);
  EXPECT_THAT(service().Migrate(old).Get(), StatusIs(Code::kResourceExhausted));
  Allocation cancelled = service().Migrate(old, {.wait = kLongWait});
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));

  service().Copy(old, PinnedPattern(6 * kMiB, 1)).Detach();
  Allocation moved = service().Migrate(old, {.wait = kLongWait});
  Future<void> later = service().Copy(old, PinnedPattern(6 * kMiB, 2));
  EXPECT_FALSE(later.WaitFor(absl::Milliseconds(10)));
  in_the_way = {};
  const DeviceRef<uint8_t> fresh = Must(moved.Get());
  EXPECT_EQ(fresh.device(), 1);
  EXPECT_TRUE(HasPattern(fresh, 1));
  EXPECT_TRUE(HasPattern(old, 2));
  EXPECT_TRUE(Must(service().Migrate(old.Slice(0, 0))).empty());

  moved = service().Migrate(old, {.wait = kLongWait});
  service().Shutdown();
  EXPECT_THAT(moved.Get(), StatusIs(Code::kCancelled));
}

TEST_F(PlacementTest, AMigrationFinishesHoweverManyCopiesWaitForIt) {
  Start(2, 8 * kMiB);
  const DeviceRef<uint8_t> old = DevicePattern(4096, 1);
  DeviceRef<uint8_t> in_the_way = OnDevice(8 * kMiB - 4096, 1);
  const DeviceRef<uint8_t> there = OnDevice(4096, 1);
  Allocation moved = service().Migrate(old, {.wait = kLongWait});
  // Queues enough conflicting copies behind the migration to fill the
  // destination device's dependency graph.
  service().Copy(old, there).Detach();
  const PinnedBuf<uint8_t> source = Pinned(2048);
  for (size_t i = 0; i < 1600; ++i)
    service().Copy(there.Slice(i, 2048), source).Detach();
  EXPECT_GE(Must(device(1).Stats()).queue_depth, 1601);
  in_the_way = {};
  EXPECT_TRUE(HasPattern(Must(moved.Get()), 1));
}

TEST_F(PlacementTest, AMigrationInheritsWhatTheCallDoesNotSet) {
  Start(2, 16 * kMiB);
  const DeviceRef<uint8_t> at_the_start = OnDevice(1, 1);
  const DeviceRef<uint8_t> old =
      Must(service().Allocate<uint8_t>(1, {.alignment = 64 * kKiB,
                                           .devices = {0},
                                           .tenant = "ads",
                                           .label = "weights"}));
  const auto live = [&](const DeviceRef<uint8_t>& buffer) {
    for (const LiveBuffer& one : Must(device(buffer.device()).Snapshot())) {
      if (one.data == buffer.data()) return one;
    }
    return LiveBuffer();
  };
  const DeviceRef<uint8_t> moved = Must(service().Migrate(old));
  EXPECT_EQ(live(moved).tenant, "ads");
  EXPECT_EQ(live(moved).label, "weights");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(moved.data()) % (64 * kKiB), 0);

  const DeviceRef<uint8_t> dedicated = Must(service().Migrate(
      moved, {.kind = AllocationKind::kDedicated, .label = "copy"}));
  const DeviceRef<uint8_t> last = Must(service().Migrate(dedicated));
  EXPECT_EQ(live(last).tenant, "ads");
  EXPECT_EQ(live(last).label, "copy");
  EXPECT_GT(live(last).allocated_bytes, live(moved).allocated_bytes);
}

TEST_F(PlacementTest, ATenantAtItsQuotaCanBeDrained) {
  Start(2, 32 * kMiB, {.tenant_quotas = {{"ads", 8 * kMiB}}});
  auto buffers = Must(
      AskGroup({2, 6}, Spread::kOneDevice, {.devices = {0}, .tenant = "ads"}));
  const Allocation waiter = Ask(8, {.wait = kLongWait, .tenant = "ads"});
  Future<void> drained = service().Drain(0);
  std::array moves = {service().Migrate(buffers[0]),
                      service().Migrate(buffers[1], {.tenant = "ads"})};
  buffers = {Must(moves[0].Get()), Must(moves[1].Get())};
  EXPECT_OK(drained.Get());
  EXPECT_THAT(Ask(1, {.priority = 1, .tenant = "ads"}).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("holds 8388608")));
}

TEST_F(PlacementTest, AMigrationOverQuotaWaitsUntilTheLastSourceIsDropped) {
  Start(2, 32 * kMiB, {.tenant_quotas = {{"ads", 6 * kMiB}, {"tiny", kMiB}}});
  const DeviceRef<uint8_t> rest = Must(Ask(4, {.tenant = "ads"}));
  DeviceRef<uint8_t> old = Must(Ask(2, {.tenant = "ads"}));
  const DeviceRef<uint8_t> moved = Must(service().Migrate(old));
  const auto over = StatusIs(Code::kResourceExhausted, HasSubstr("quota"));
  EXPECT_THAT(service().Migrate(old).Get(), over);
  EXPECT_THAT(service().Migrate(moved).Get(), over);
  EXPECT_THAT(service().Migrate(old, {.tenant = "tiny"}).Get(), over);
  Allocation again = service().Migrate(moved, {.wait = kLongWait});
  Settle();
  old = {};
  EXPECT_OK(again.Get());
}

TEST_F(PlacementTest, ChooseSeesTheLatestReservationDropAndDrain) {
  Start(2, 8 * kMiB, {.policy = "best-fit"});
  for (int i = 0; i < 50; ++i) {
    Reservation whole = Must(service().Reserve(kWholeDevice, {.devices = {0}}));
    ASSERT_EQ(Must(service().Choose()), 1);
    whole = {};
    ASSERT_OK(
        service().Choose({.devices = {0}, .min_free_bytes = 8 * kMiB}).Get());
    service().Drain(0).Detach();
    ASSERT_EQ(Must(service().Choose()), 1);
    ASSERT_OK(service().Resume(0));
  }
}

TEST_F(PlacementTest, ThePressureCallbackCanEvictBeforeARefusal) {
  DeviceRef<uint8_t> cached;
  std::atomic<int> calls = 0;
  Start(1, 8 * kMiB, {.on_pressure = [&](const Pressure& pressure) {
          EXPECT_EQ(pressure.bytes, 6 * kMiB);
          // The callback's own requests are answered, and do not re-enter it.
          EXPECT_THAT(Ask(8).Get(), StatusIs(Code::kResourceExhausted));
          ++calls;
          cached = {};
        }});
  for (const absl::Duration wait : {absl::ZeroDuration(), kLongWait}) {
    cached = OnDevice(4 * kMiB);
    EXPECT_OK(Ask(6, {.wait = wait}).Get());
  }
  const DeviceRef<uint8_t> held = OnDevice(4 * kMiB);
  EXPECT_THAT(Ask(6).Get(), StatusIs(Code::kResourceExhausted));
  EXPECT_EQ(calls, 3);
  service().Shutdown();
}

TEST_F(PlacementTest, ThePressureCallbackIsCalledOnlyIfEvictionCanHelp) {
  std::vector<Pressure> calls;
  Start(2, 8 * kMiB,
        {.tenant_quotas = {{"ads", 4 * kMiB}},
         .on_pressure = [&](const Pressure& pressure) {
           calls.push_back(pressure);
         }});
  ASSERT_OK(service().Drain(1).Get());
  const DeviceRef<uint8_t> held = Must(Ask(4, {.tenant = "ads"}));
  EXPECT_THAT(Ask(2, {.tenant = "ads"}).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("quota")));
  EXPECT_THAT(Ask(2, {.wait = absl::Milliseconds(1), .tenant = "ads"}).Get(),
              StatusIs(Code::kDeadlineExceeded));
  EXPECT_THAT(Ask(6, {.tenant = "search"}).Get(),
              StatusIs(Code::kResourceExhausted));
  service().Shutdown();
  ASSERT_EQ(calls.size(), 1);
  EXPECT_EQ(calls[0].tenant, "search");
  EXPECT_EQ(calls[0].devices, DeviceSet{0});
  EXPECT_THAT(calls[0].cause, HasSubstr("4194304 of 8388608 bytes are free"));
}

TEST_F(PlacementTest, ThePressureCallbackRepeatsForWaitersOnEachDevice) {
  DeviceRef<uint8_t> cached;
  int calls = 0;
  Start(2, 8 * kMiB, {.on_pressure = [&](const Pressure& pressure) {
          if (pressure.devices.contains(1) && ++calls == 3) cached = {};
        }});
  const DeviceRef<uint8_t> held = OnDevice(4 * kMiB, 0);
  cached = OnDevice(4 * kMiB, 1);
  const Allocation hopeless = Ask(6, {.wait = kLongWait, .devices = {0}});
  const absl::Time start = absl::Now();
  EXPECT_OK(Ask(6, {.wait = absl::Minutes(1), .devices = {1}}).Get());
  EXPECT_GE(absl::Now() - start, absl::Milliseconds(150));
  service().Shutdown();
}

// Chooses the device whose index is the request's priority.
class PriorityAsDevicePolicy final : public Policy {
 public:
  double Score(const PlacementRequest& /*request*/,
               const Candidate& candidate) const override {
    return candidate.device;
  }
  int Choose(const PlacementRequest& request,
             std::span<const Candidate> /*candidates*/) override {
    if (request.priority < 0) throw std::runtime_error("no such device");
    return request.priority;
  }
};

TEST_F(PlacementTest, AUsersPolicyChoosesAndItsMistakesFailOneRequest) {
  Start(2, 8 * kMiB,
        {.custom_policy = std::make_shared<PriorityAsDevicePolicy>()});
  EXPECT_THAT(Ask(1, {.priority = -1}).Get(),
              StatusIs(Code::kInternal, HasSubstr("no such device")));
  EXPECT_THAT(Ask(1, {.priority = 2}).Get(),
              StatusIs(Code::kInternal, HasSubstr("not offered")));
  EXPECT_EQ(Must(Ask(1, {.priority = 1})).device(), 1);
  EXPECT_EQ(Must(service().Explain<char>(1))[1].score, 1);
}

TEST_F(PlacementTest, PoliciesAreChosenByNameAndSeeTheAffinityKey) {
  Start(4, 64 * kMiB, {.policy = "affinity"});
  std::set<int> homes;
  for (uint64_t key = 0; key < 20; ++key) {
    const DeviceRef<uint8_t> first = Must(Ask(1, {.affinity_key = key}));
    EXPECT_EQ(Must(Ask(1, {.affinity_key = key})).device(), first.device());
    homes.insert(first.device());
  }
  EXPECT_THAT(homes, ElementsAre(0, 1, 2, 3));
}

TEST_F(PlacementTest, TheReasonIsNeverFitsOnlyIfNoFreeOrResumeCouldHelp) {
  Start(2, 16 * kMiB, {.tenant_quotas = {{"ads", kMiB}}});
  const auto reason = [](auto future) {
    return ReasonOf(future.Get().status());
  };
  EXPECT_EQ(reason(service().Allocate<char>(17 * kMiB)), Reason::kNeverFits);
  EXPECT_EQ(reason(service().Allocate<char>(2 * kMiB, {.tenant = "ads"})),
            Reason::kNeverFits);

  const DeviceRef<uint8_t> all = OnDevice(16 * kMiB);
  EXPECT_EQ(reason(device().Allocate<char>(1)), Reason::kNone);
  ASSERT_OK(service().Drain(1).Get());
  EXPECT_EQ(reason(service().AllocateGroup<char>(std::array{kMiB, kMiB},
                                                 Spread::kDistinctGpus)),
            HasTwoGpus() ? Reason::kDraining : Reason::kNeverFits);
}

TEST_F(PlacementTest, AGroupReportsDrainingIfOnlyItsSmallerMemberIsAffected) {
  StartWith({.devices = "cpu=16MiB,cpu=4MiB"});
  ASSERT_OK(service().Drain(1).Get());
  auto group = service().AllocateGroup<char>(std::array{12 * kMiB, kMiB},
                                             Spread::kDistinctGpus);
  EXPECT_EQ(ReasonOf(group.Get().status()), Reason::kDraining);
}

}  // namespace
}  // namespace berth::test
