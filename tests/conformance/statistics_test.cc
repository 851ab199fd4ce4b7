// The memory statistics of a device and of the pinned pool.

#include <map>
#include <string>
#include <vector>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

using StatisticsTest = Conformance;
using testing::_;
using testing::ElementsAre;
using testing::FieldsAre;

TEST_F(StatisticsTest, PeakAndAccumulatedStatsAreResetSeparately) {
  Start(1, 64 * kMiB);
  const DeviceRef<uint8_t> kept = OnDevice(1000);
  OnDevice(3000);
  EXPECT_THAT(device().Allocate<uint8_t>(64 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted));
  MemoryStats stats = DeviceStats();
  EXPECT_THAT(stats.requested_bytes, FieldsAre(1000, 4000, 4000, 3000));
  EXPECT_THAT(stats.allocated_bytes, FieldsAre(1024, 4096, 4096, 3072));
  EXPECT_THAT(stats.buffers, FieldsAre(1, 2, 2, 1));
  EXPECT_THAT(stats.segments, FieldsAre(1, 1, 1, 0));
  EXPECT_EQ(stats.refusals, 1);
  EXPECT_EQ(stats.free_bytes, 64 * kMiB - 1024);
  EXPECT_THAT(Flatten(stats),
              testing::IsSupersetOf(std::map<std::string, uint64_t>{
                  {"requested_bytes.all.peak", 4000},
                  {"allocated_bytes.all.current", 1024},
                  {"allocation.all.allocated", 2},
                  {"allocation.all.freed", 1},
                  {"segment.all.current", 1},
                  {"num_ooms", 1}}));

  ASSERT_OK(device().ResetPeakStats().Get());
  EXPECT_THAT(DeviceStats().requested_bytes, FieldsAre(1000, 1000, 4000, 3000));
  OnDevice(500);
  ASSERT_OK(device().ResetAccumulatedStats().Get());
  stats = DeviceStats();
  EXPECT_THAT(stats.requested_bytes, FieldsAre(1000, 1500, 0, 0));
  EXPECT_EQ(stats.refusals, 0);
}

TEST_F(StatisticsTest, ThePinnedPoolHasStatsResetsAndASnapshot) {
  Start(1, 64 * kMiB, {.max_pinned_bytes = 64 * kMiB});
  const auto kept =
      Must(service().AllocatePinned<float>(64, {.label = "logits"}));
  Pinned(512);
  ASSERT_OK(service().ResetHostPeakStats().Get());
  EXPECT_THAT(HostStats().requested_bytes, FieldsAre(256, 256, 768, 512));
  ASSERT_OK(service().ResetHostAccumulatedStats().Get());
  EXPECT_THAT(HostStats().buffers, FieldsAre(1, 1, 0, 0));
  EXPECT_EQ(HostStats().free_bytes, 64 * kMiB - 256);
  const auto cached =
      Must(service().AllocatePinned<float>(64, {.label = "cached"}));
  EXPECT_THAT(
      Must(service().HostSnapshot()),
      ElementsAre(FieldsAre(kept.data(), 256, 256, "logits", "", false, 0, 0),
                  FieldsAre(_, _, _, "cached", _, _, _, _)));
}

TEST_F(StatisticsTest, TheLargestFreeRangeIsTheLargestHoleInTheCache) {
  Start(1, 256 * kMiB);
  if (!can().virtual_memory) GTEST_SKIP() << "no virtual memory";
  EXPECT_EQ(DeviceStats().largest_free_range_bytes, 0);
  std::vector<DeviceRef<uint8_t>> buffers;
  for (const size_t mebibytes : {4, 2, 8, 2})
    buffers.push_back(OnDevice(mebibytes * kMiB));
  buffers[0] = {};
  EXPECT_EQ(DeviceStats().largest_free_range_bytes, 4 * kMiB);
  buffers[2] = {};
  EXPECT_EQ(DeviceStats().largest_free_range_bytes, 8 * kMiB);
  ASSERT_OK(device().EmptyCache().Get());
  EXPECT_EQ(DeviceStats().largest_free_range_bytes, 0);
  EXPECT_EQ(DeviceStats().reserved_bytes.freed, 12 * kMiB);
}

TEST_F(StatisticsTest, ASnapshotListsLiveBuffersWithLabelAndTenant) {
  Start(1, 64 * kMiB);
  const auto leak = Must(service().Allocate<float>(
      10, {.tenant = "search", .label = "kv <cache>"}));
  const Reservation booked = Must(service().Reserve(kMiB, {.label = "job"}));
  Must(service().Allocate<float>(10, {.label = "gone"}));
  EXPECT_THAT(Must(device().Snapshot()),
              ElementsAre(FieldsAre(nullptr, kMiB, 0, "job", "", false, 0, 0),
                          FieldsAre(leak.data(), 40, 256, "kv <cache>",
                                    "search", false, 0, 0)));

  const std::string long_label(257, 'x');
  EXPECT_THAT(service().Allocate<float>(1, {.label = long_label}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("257")));
  EXPECT_THAT(service().AllocatePinned<float>(0, {.label = long_label}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("257")));
}

}  // namespace
}  // namespace berth::test
