// kSpillable buffers: what is spilled, and Berth's own requests on them.

#include <algorithm>
#include <vector>

#include "berth/metrics.h"
#include "berth/random.h"
#include "conformance/spilling.h"
#include "support/scratch_folder.h"

namespace berth::test {
namespace {

using SpillTest = Spilling;

TEST_F(SpillTest, AnAllocationSpillsOnlyWhatItLacksBeforeAnyPressure) {
  int pressure_calls = 0;
  START_SPILLING(1, 16 * kMiB,
                 {.on_pressure = [&](const Pressure&) { ++pressure_calls; }});
  const DeviceRef<uint8_t> model = Spillable(12 * kMiB, 1);
  EXPECT_EQ(Must(device().Stats()).spillable_bytes, 12 * kMiB);

  const DeviceRef<uint8_t> other = DevicePattern(7 * kMiB, 2);
  const DeviceLoad load = Must(device().Stats());
  EXPECT_GE(load.spilled_bytes, 3 * kMiB);
  EXPECT_LE(load.spilled_bytes, can().host_addressable ? 3 * kMiB : 4 * kMiB);
  EXPECT_EQ(load.spillable_bytes + load.spilled_bytes, 12 * kMiB);
  EXPECT_EQ(DeviceStats().allocated_bytes.current,
            7 * kMiB + load.spillable_bytes);
  EXPECT_EQ(pressure_calls, 0);
  EXPECT_TRUE(HasPattern(model, 1));
  EXPECT_TRUE(HasPattern(other, 2));

  // A request that could not fit even then spills nothing.
  EXPECT_THAT(device().Allocate<uint8_t>(10 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("spilling every")));
  EXPECT_EQ(Spills().spilled_bytes, load.spilled_bytes);
  EXPECT_EQ(pressure_calls, 1);
}

TEST_F(SpillTest, TheLowestPriorityGoesFirstAndThenTheLeastRecentlyUsed) {
  START_SPILLING(1, 16 * kMiB);
  const auto important = Spillable(4 * kMiB, 1, {.priority = 1});
  const auto read_again = Spillable(4 * kMiB, 2);
  const auto oldest = Spillable(4 * kMiB, 3);
  const auto unimportant = Spillable(4 * kMiB, 4, {.priority = -1});
  EXPECT_OK(service().MakeResident({read_again}, {}).Get());

  std::vector<DeviceRef<uint8_t>> others;
  for (const auto* victim : {&unimportant, &oldest, &read_again, &important}) {
    EXPECT_EQ(SpilledBytesOf(*victim), 0);
    others.push_back(OnDevice(4 * kMiB));
    EXPECT_EQ(SpilledBytesOf(*victim), 4 * kMiB);
    EXPECT_EQ(Spills().spilled_bytes, others.size() * 4 * kMiB);
  }
}

TEST_F(SpillTest, CopiesReachSpilledBytesWithNoRoomOnTheDevice) {
  START_SPILLING(2, 8 * kMiB);
  const auto first = Spillable(6 * kMiB + 5, 1);
  const auto second = Spilled(6 * kMiB + 5, 2, 1);
  const auto full = OnDevice(8 * kMiB);
  EXPECT_TRUE(HasPattern(first, 1));

  const ScratchFolder folder;
  const File file = Must(File::Create(folder.path() / "bytes"));
  const FileRange<uint8_t> stored = file.Range<uint8_t>(0, first.size());
  const DeviceRef<uint8_t> pooled = OnDevice(first.size(), 1);
  const PinnedBuf<uint8_t> pinned = PinnedPattern(first.size(), 3);
  std::vector<Future<void>> all;
  all.push_back(service().Copy(first, pinned));
  all.push_back(service().Copy(second, first));
  all.push_back(service().Fill(first, 0));
  all.push_back(service().Copy(stored, second));
  all.push_back(service().Fill(second, 7));
  all.push_back(service().Copy(first, stored));
  all.push_back(service().Copy(pooled, first));
  EXPECT_TRUE(HasPattern(pooled, 3));
  EXPECT_TRUE(SameBytes(Download(second), Bytes(second.size(), 7)));
  EXPECT_OK(GetAll(all));
  EXPECT_EQ(Spills().moves_in, 0);
}

TEST_F(SpillTest, ListsAndRowsCrossBetweenResidentAndSpilledPages) {
  START_SPILLING(1, 16 * kMiB);
  constexpr size_t kBytes = 8 * kMiB;
  const auto buffer = Spillable(kBytes, 1);
  ASSERT_OK(service().Spill({buffer.Slice(2 * kMiB, 4 * kMiB)}).Get());
  EXPECT_EQ(SpilledBytesOf(buffer), 4 * kMiB);
  Bytes expected = Pattern(kBytes, 1);

  // Each entry reads what the one before has written.
  CopyList list;
  constexpr size_t kBlock = kMiB + 3;
  for (const auto& [to, from] : {std::pair(1, 5), {3, 1}, {6, 3}, {1, 0}}) {
    list.Add(buffer.Slice(to * kBlock, kBlock),
             buffer.Slice(from * kBlock, kBlock));
    std::copy_n(&expected[from * kBlock], kBlock, &expected[to * kBlock]);
  }
  constexpr size_t kRows = 999;
  constexpr size_t kPitch = 8191;
  const Bytes rows = Pattern(kRows * 100, 2);
  list.AddRows(buffer, kPitch, HostBuf(Bytes(rows)), 100, 100, kRows);
  for (size_t row = 0; row < kRows; ++row)
    std::copy_n(&rows[row * 100], 100, &expected[row * kPitch]);
  EXPECT_OK(service().CopyMany(std::move(list)).Get());
  EXPECT_TRUE(SameBytes(Download(buffer), expected));
}

TEST_F(SpillTest, ABufferLargerThanTheDeviceIsCopiedInPartsAndUsedInSlices) {
  START_SPILLING(1, 8 * kMiB, {.max_spilled_bytes = 24 * kMiB});
  const auto large = Spillable(20 * kMiB, 1);
  EXPECT_TRUE(HasPattern(large, 1));

  Future<Residency> whole = service().MakeResident({large}, {}, {kLongWait});
  ASSERT_TRUE(whole.ready());
  const absl::Status refused = whole.Get().status();
  EXPECT_THAT(refused, StatusIs(Code::kResourceExhausted,
                                AllOf(HasSubstr("20971520 bytes"),
                                      HasSubstr("8388608 bytes in all"))));
  EXPECT_EQ(ReasonOf(refused), Reason::kNeverFits);
  if (device().properties().capabilities.streams) {
    EXPECT_EQ(
        ReasonOf(device().Submit([](const Stream&) {}, {large}, {}).Get()),
        Reason::kNeverFits);
  }
  for (size_t offset = 0; offset < large.size(); offset += 4 * kMiB)
    EXPECT_OK(
        service().MakeResident({large.Slice(offset, 4 * kMiB)}, {}).Get());
  EXPECT_TRUE(HasPattern(large, 1));

  EXPECT_THAT(device().Allocate<uint8_t>(33 * kMiB, kSpillable).Get(),
              StatusIs(Code::kResourceExhausted,
                       HasSubstr("max_spilled_bytes is 25165824")));
}

TEST_F(SpillTest, PagesThatWereOnlyReadAreNotCopiedOutAgain) {
  START_SPILLING(1, 8 * kMiB);
  const auto first = Spillable(8 * kMiB, 1);
  const auto second = Spillable(8 * kMiB, 2);
  const auto swap = [&] {
    for (const auto& [model, seed] : {std::pair(first, 1), {second, 2}}) {
      const Residency resident = Must(service().MakeResident({model}, {}));
      EXPECT_TRUE(DeviceHasPattern(model, seed));
    }
  };
  swap();
  swap();
  EXPECT_EQ(Spills().copied_out_bytes, 16 * kMiB);
  EXPECT_EQ(Spills().copied_in_bytes, 32 * kMiB);

  EXPECT_OK(service().Copy(second.Slice(0, 1), HostBuf(Pattern(1, 2))).Get());
  swap();
  EXPECT_GT(Spills().copied_out_bytes, 16 * kMiB);
  EXPECT_LE(Spills().copied_out_bytes, 18 * kMiB);
}

TEST_F(SpillTest, SpillFollowsEarlierRequestsAndReturnsTheMemory) {
  START_SPILLING(1, 16 * kMiB);
  DeviceRef<uint8_t> buffer = Spillable(8 * kMiB, 1);
  service().Copy(buffer, HostBuf(Pattern(8 * kMiB, 2))).Detach();
  EXPECT_OK(service().Spill({buffer}).Get());
  EXPECT_EQ(DeviceStats().reserved_bytes.current, 0);
  EXPECT_EQ(Must(device().Stats()).free_bytes, 16 * kMiB);
  EXPECT_TRUE(HasPattern(buffer, 2));
  EXPECT_THAT(
      PrometheusMetrics(service()),
      AllOf(HasSubstr("memory_spilled_bytes{device=\"0\"} 8388608\n"),
            HasSubstr("copied_bytes_total{device=\"0\",direction=\"out\"} "
                      "8388608\n")));

  EXPECT_THAT(service().Spill({buffer, OnDevice(1)}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("buffers[1]")));
  buffer = {};
  EXPECT_TRUE(Eventually([&] { return DeviceStats().buffers.current == 0; }));
  EXPECT_EQ(Spills().spilled_bytes + Spills().host_bytes, 0);
}

TEST_F(SpillTest, DiscardZeroesExactlyItsBytesInCallOrder) {
  START_SPILLING(1, 16 * kMiB);
  for (const bool spilled : {false, true}) {
    const auto cache = spilled ? Spilled(8 * kMiB, 1) : Spillable(8 * kMiB, 1);
    Bytes expected = Pattern(8 * kMiB, 1);
    std::fill_n(&expected[kMiB + 1], 6 * kMiB, 0);
    std::fill_n(&expected[3 * kMiB], 10, 9);
    Future<void> discard = service().Discard({cache.Slice(kMiB + 1, 6 * kMiB)});
    service().Fill(cache.Slice(3 * kMiB, 10), 9).Detach();
    EXPECT_TRUE(SameBytes(Download(cache), expected));
    EXPECT_OK(discard.Get());

    const uint64_t copied_out = Spills().copied_out_bytes;
    EXPECT_OK(service().Discard({cache}).Get());
    EXPECT_EQ(DeviceStats().reserved_bytes.current, 0);
    EXPECT_EQ(Spills().spilled_bytes + Spills().host_bytes, 0);
    EXPECT_EQ(Spills().copied_out_bytes, copied_out);
    EXPECT_TRUE(SameBytes(Download(cache), Bytes(8 * kMiB)));
    const Residency resident = Must(service().MakeResident({}, {cache}));
    EXPECT_TRUE(SameBytes(Download(cache), Bytes(8 * kMiB)));
  }
}

TEST_F(SpillTest, DiscardedPagesCanBeWrittenWhileTheDeviceIsFull) {
  START_SPILLING(1, 8 * kMiB, {.max_spilled_bytes = 4 * kMiB});
  const auto cache = Spillable(6 * kMiB, 1);
  ASSERT_OK(service().Discard({cache}).Get());
  DeviceRef<uint8_t> full = OnDevice(8 * kMiB);
  EXPECT_OK(service().Fill(cache.Slice(0, 4 * kMiB), 1).Get());
  EXPECT_THAT(service().Fill(cache, 2).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("0 of 8388608")));
  full = {};
  DeviceStats();
  EXPECT_OK(service().Fill(cache, 2).Get());
  EXPECT_TRUE(SameBytes(Download(cache), Bytes(6 * kMiB, 2)));
}

TEST_F(SpillTest, AtTheHostCapNothingMoreIsSpilledAndNoByteIsLost) {
  START_SPILLING(1, 8 * kMiB, {.max_spilled_bytes = 10 * kMiB});
  DeviceRef<uint8_t> first = Spillable(8 * kMiB, 1);
  const auto second = Spillable(8 * kMiB, 2);
  const auto at_cap =
      StatusIs(Code::kResourceExhausted,
               HasSubstr("8388608 bytes of host memory, and max_spilled_bytes "
                         "is 10485760"));
  EXPECT_THAT(device().Allocate<uint8_t>(4 * kMiB).Get(), at_cap);
  EXPECT_THAT(service().Spill({second}).Get(), at_cap);
  EXPECT_EQ(Spills().spilled_bytes, 8 * kMiB);

  // The two can still change places, a few pages at a time.
  for (const auto& [model, seed] : {std::pair(first, 1), {second, 2}}) {
    const Residency resident = Must(service().MakeResident({}, {model}));
    EXPECT_TRUE(DeviceHasPattern(model, seed));
    EXPECT_LE(Spills().host_bytes, 10 * kMiB);
  }

  auto waiting = device().Allocate<uint8_t>(4 * kMiB, {.wait = kLongWait});
  EXPECT_FALSE(waiting.WaitFor(kMoment));
  first = {};
  EXPECT_OK(waiting.Get());
  EXPECT_TRUE(HasPattern(second, 2));
}

TEST_F(SpillTest, PlacementPrefersFreeMemoryAndThenSharesOutTheSpilling) {
  START_SPILLING(2, 8 * kMiB, {.policy = "best-fit"});
  std::vector<DeviceRef<uint8_t>> buffers;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    buffers.push_back(Spillable(6 * kMiB, seed, {}));
    if (seed % 2 == 0) continue;
    EXPECT_EQ(DeviceStats(0).buffers.current, DeviceStats(1).buffers.current);
  }
  for (uint64_t seed = 0; seed < 6; ++seed)
    EXPECT_TRUE(HasPattern(buffers[seed], seed));
}

TEST_F(SpillTest, GroupsReservationsArenasAndMigrationsMakeRoomBySpilling) {
  START_SPILLING(2, 8 * kMiB);
  const auto first = Spillable(8 * kMiB, 1);
  const auto second = Spillable(8 * kMiB, 2, {.devices = {1}});
  const auto bring_back = [&] {
    EXPECT_OK(service().MakeResident({first, second}, {}).Get());
    EXPECT_EQ(Spills(0).spilled_bytes + Spills(1).spilled_bytes, 0);
  };
  const std::vector<size_t> sizes = {2 * kMiB, 4 * kMiB};
  EXPECT_OK(service().AllocateGroup<uint8_t>(sizes, Spread::kOneDevice).Get());
  bring_back();
  EXPECT_OK(service().Reserve(8 * kMiB).Get());
  bring_back();
  {
    Arena arena(device(), {.slab_bytes = 4 * kMiB});
    ASSERT_OK(arena.Free(Must(arena.Allocate(kMiB, {})), {}));
    EXPECT_EQ(Spills().spilled_bytes, 4 * kMiB);
    bring_back();
  }

  ASSERT_OK(service().Spill({first}).Get());
  const auto moved = Must(service().Migrate(first));
  EXPECT_EQ(moved.device(), 1);
  EXPECT_OK(service().Spill({moved}).Get());
  EXPECT_TRUE(HasPattern(moved, 1));
  EXPECT_TRUE(HasPattern(second, 2));
}

TEST_F(SpillTest, SpilledBytesCountAgainstTheQuotaAndHoldUpADrain) {
  START_SPILLING(1, 8 * kMiB, {.tenant_quotas = {{"search", 12 * kMiB}}});
  const AllocateOptions options = {.kind = AllocationKind::kSpillable,
                                   .tenant = "search"};
  DeviceRef<uint8_t> buffer = Spillable(10 * kMiB, 1, options);
  ASSERT_OK(service().Spill({buffer}).Get());
  EXPECT_THAT(service().Allocate<uint8_t>(4 * kMiB, options).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("quota")));

  EXPECT_THAT(
      AfterItsWait([&] { return service().Drain(0, absl::ZeroDuration()); }),
      StatusIs(Code::kDeadlineExceeded, HasSubstr("10485760 bytes")));
  Future<void> drain = service().Drain(0);
  EXPECT_OK(service().MakeResident({buffer.Slice(0, kMiB)}, {}).Get());
  EXPECT_FALSE(drain.WaitFor(kMoment));
  buffer = {};
  EXPECT_OK(drain.Get());
}

TEST_F(SpillTest, ALaunchBringsItsBuffersBackAtTheSameAddress) {
  START_SPILLING(1, 8 * kMiB);
  NEEDS(uniform_fill,
        Generator(device()).Uniform(OnDevice(4).As<float>()).Get());
  const auto written = Spillable(6 * kMiB, 1);
  const auto other = Spillable(6 * kMiB, 2);
  const Generator generator(device());
  ASSERT_OK(generator.Seed(5));
  EXPECT_OK(generator.Uniform(written.Slice(kMiB, 64).As<uint32_t>()).Get());
  EXPECT_OK(
      device()
          .Submit(
              [&](const Stream&) { EXPECT_TRUE(SpilledBytesOf(other) == 0); },
              {other}, {})
          .Get());
  ASSERT_OK(service().Spill({written}).Get());

  const DeviceRef<uint8_t> expected = OnDevice(64);
  ASSERT_OK(generator.Seed(5));
  ASSERT_OK(generator.Uniform(expected.As<uint32_t>()).Get());
  EXPECT_TRUE(SameBytes(Download(written.Slice(kMiB, 64)), Download(expected)));
}

TEST_F(SpillTest, AShutdownFinishesRequestsOnSpilledBuffers) {
  START_SPILLING(1, 8 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const auto first = Spilled(8 * kMiB, 1);
  const auto second = Spillable(8 * kMiB, 2);
  const HostBuf<uint8_t> host(8 * kMiB);
  std::vector<Future<void>> all;
  all.push_back(device().Submit([](const Stream&) {}, {first}, {}));
  all.push_back(device().Submit([](const Stream&) {}, {second}, {}));
  all.push_back(service().Copy(host, second));
  all.push_back(service().Spill({first, second}));
  DestroyService();
  EXPECT_OK(GetAll(all));
  EXPECT_TRUE(SameBytes(host, Pattern(8 * kMiB, 2)));
}

}  // namespace
}  // namespace berth::test
