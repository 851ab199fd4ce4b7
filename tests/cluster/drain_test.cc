// Drains of nodes and devices, and Cluster::Migrate.

#include <mutex>
#include <optional>
#include <vector>

#include "cluster/rig.h"

namespace berth::test {
namespace {

using DrainTest = ClusterTest;

TEST_F(DrainTest, MigrateIncludesEarlierWritesAndKeepsTheLabel) {
  AddNode("cpu=16MiB");
  AddNode("cpu=16MiB");
  const Cluster cluster = Connect();
  const Bytes bytes = Pattern(5 * kMiB + 1, 1);
  Remote buffer =
      Allocate(cluster, bytes.size(),
               {.devices = {0}, .tenant = "search", .label = "index"});
  Future<void> upload = Upload(cluster, buffer, bytes);
  buffer = cluster.Migrate(buffer).Get().value();
  EXPECT_OK(upload.Get());
  EXPECT_EQ(buffer.device(), 1);
  EXPECT_TRUE(SameBytes(Download(cluster, buffer), bytes));
  const std::vector<Holder> holders = cluster.Stats().Get().value()[1].holders;
  ASSERT_EQ(holders.size(), 1);
  EXPECT_EQ(holders[0].tenant, "search");
  EXPECT_EQ(holders[0].label, "index");
}

TEST_F(DrainTest, AFailedMigrationLeavesTheBuffer) {
  AddNode("cpu=8MiB,cpu=1MiB");
  const Cluster cluster = Connect();
  const Bytes bytes = Pattern(2 * kMiB, 1);
  const Remote buffer = Allocate(cluster, bytes.size());
  ASSERT_OK(Upload(cluster, buffer, bytes).Get());
  EXPECT_THAT(cluster.Migrate(buffer).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_TRUE(SameBytes(Download(cluster, buffer), bytes));
}

TEST_F(DrainTest, ATenantAtItsQuotaCanLeaveOneDeviceOfANode) {
  AddNode("cpu=2x8MiB", {.service = {.tenant_quotas = {{"search", kMiB}}}});
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, kMiB, {.tenant = "search"});
  EXPECT_OK(cluster.Migrate(buffer).Get());
}

TEST_F(DrainTest, ClientsAreToldAndTheDrainEndsOnceTheyHaveMoved) {
  const std::string first = AddNode("cpu=2x8MiB");
  AddNode("cpu=8MiB");
  std::mutex mutex;
  std::optional<DrainNotice> notice;
  const Cluster cluster = Connect({.on_drain = [&](const DrainNotice& told) {
    const std::lock_guard lock(mutex);
    notice = told;
  }});
  Remote buffer = Allocate(cluster, 3, {.devices = {1}});
  const Cluster admin = Connect();
  EXPECT_THAT(admin.Drain(first, absl::ZeroDuration()).Get(),
              StatusIs(Code::kDeadlineExceeded));
  Future<void> drain = admin.Drain(first);
  EXPECT_TRUE(Eventually([&] {
    const std::lock_guard lock(mutex);
    return notice && notice->address == first &&
           notice->devices == std::vector{0, 1};
  }));
  EXPECT_FALSE(drain.WaitFor(absl::ZeroDuration()));
  buffer = cluster.Migrate(buffer).Get().value();
  EXPECT_EQ(buffer.device(), 2);
  EXPECT_OK(drain.Get());

  EXPECT_OK(admin.Resume(1).Get());
  ExpectServes(admin, {.devices = {1}});
  EXPECT_FALSE(cluster.Allocate<uint8_t>(1, {.devices = {0}}).Get().ok());
}

TEST_F(DrainTest, ResumeAndShutdownCancelAWaitingDrain) {
  AddNode("cpu=8MiB");
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, 3);
  Cluster admin = Connect();
  Future<void> drain = admin.Drain(0);
  EXPECT_OK(admin.Resume(0).Get());
  EXPECT_THAT(drain.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(admin.Drain(7).Get(), StatusIs(Code::kNotFound));
  drain = admin.Drain(0);
  admin.Shutdown();
  EXPECT_THAT(drain.Get(), StatusIs(Code::kCancelled));
}

}  // namespace
}  // namespace berth::test
