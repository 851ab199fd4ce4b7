// Who is told who holds a cluster's memory.

#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "berth/metrics.h"
#include "cluster/identities.h"
#include "cluster/node/largest_holders.h"

namespace berth::test {
namespace {

using testing::AllOf;
using testing::Not;

class HoldersTest : public IdentitiesTest {
 protected:
  HoldersTest() {
    AddNamedNode("first", "cpu=2x1MiB");
    AddNamedNode("second", "cpu=8MiB");
  }
};

TEST_F(HoldersTest, AnOperatorSeesEveryoneAndAClientItsOwnTenant) {
  const Cluster search = ConnectAs(Role::kClient, "search");
  const Cluster ads = ConnectAs(Role::kClient, "ads");
  const Remote index = Allocate(search, 2 * kMiB, {.label = "index"});
  const Remote more = Allocate(search, 2 * kMiB, {.label = "index"});
  const Remote model = Allocate(ads, 3 * kMiB, {.label = "model"});

  const std::vector<Holder> all =
      ConnectAs(Role::kOperator, "ops").Stats().Get().value()[1].holders;
  ASSERT_EQ(all.size(), 2);
  EXPECT_THAT(all[0],
              testing::FieldsAre(2, testing::StartsWith("search@127.0.0.1:"),
                                 "search", "index", 4 * kMiB, 2));
  EXPECT_THAT(ads.Stats().Get().value()[1].holders,
              ElementsAre(testing::Field(&Holder::label, "model")));
}

TEST_F(HoldersTest, OutOfMemoryNamesOwnBuffersByTheCallersDeviceNumbers) {
  const Cluster search = ConnectAs(Role::kClient, "search");
  const Cluster ads = ConnectAs(Role::kClient, "ads");
  Remote index = Allocate(search, 4 * kMiB, {.label = "index"});
  const Remote model = Allocate(ads, 3 * kMiB, {.label = "model"});
  const absl::Status status =
      search.Allocate<uint8_t>(2 * kMiB, {.devices = {2}}).Get().status();
  EXPECT_THAT(
      std::string(status.message()),
      AllOf(HasSubstr("device 2"), HasSubstr("4 MiB in \"index\""),
            HasSubstr("other tenants hold 3 MiB"), Not(HasSubstr("device 0")),
            Not(HasSubstr("ads")), Not(HasSubstr("model"))));

  EXPECT_THAT(
      search.Allocate<uint8_t>(2 * kMiB, {.wait = absl::Milliseconds(100)})
          .Get(),
      StatusIs(Code::kDeadlineExceeded,
               testing::AnyOf(HasSubstr("other tenants hold 3 MiB"),
                              HasSubstr("before a node had answered"))));

  auto waiter = search.Allocate<uint8_t>(2 * kMiB, {.wait = kLongTimeout});
  EXPECT_EQ(BytesInUse(search), 7 * kMiB);
  index = {};
  EXPECT_OK(waiter.Get());
  EXPECT_THAT(
      PrometheusMetrics(nodes_[1].service()),
      AllOf(
          HasSubstr("berth_tenant_bytes{tenant=\"ads\"} 3145728"),
          testing::ContainsRegex(
              "berth_tenant_refusals_total.tenant=.search.. [1-9]"),
          // On a busy machine the short wait can end before a node hears of it.
          testing::ContainsRegex(
              "berth_tenant_waits_total.tenant=.search.. [12]")));
}

TEST_F(HoldersTest, ATenantWithManySmallLabelsKeepsItsTotal) {
  const Cluster search = ConnectAs(Role::kClient, "search");
  const Cluster ads = ConnectAs(Role::kClient, "ads");
  std::vector<Remote> held;
  for (int i = 0; i < 1024; ++i) {
    const std::string label = absl::StrCat(i);
    const AllocateOptions options = {.devices = {2}, .label = label};
    held.push_back(Allocate(search, 512, options));
    held.push_back(Allocate(ads, 256, options));
  }
  const std::vector<Holder> rows =
      ConnectAs(Role::kOperator, "ops").Stats().Get().value()[1].holders;
  ASSERT_EQ(rows.size(), 1025);
  EXPECT_THAT(rows[0], testing::FieldsAre(2, testing::StartsWith("ads@"), "ads",
                                          "(others)", 1024 * 256, 1024));
}

TEST(LargestHoldersTest, BoundsTheRowsAndKeepsEveryByte) {
  std::vector<std::string> names(5000);
  std::vector<cluster::HolderView> all;
  for (std::string& name : names) {
    name = absl::StrCat(all.size());
    all.push_back({0, name, name, name, 3, 1});
  }
  const std::vector<Holder> rows = cluster::LargestHolders(all);
  ASSERT_EQ(rows.size(), 3 * 1024 + 1);
  constexpr uint64_t kRest = 5000 - 3 * 1024;
  EXPECT_THAT(rows[0], testing::FieldsAre(0, "(others)", "(others)", "(others)",
                                          3 * kRest, kRest));
}

TEST_F(HoldersTest, ARequestBehindAWaiterIsCountedAndNamesHolders) {
  const Cluster search = ConnectAs(Role::kClient, "search");
  Remote all = Allocate(search, 8 * kMiB, {.label = "index"});
  auto waiter = search.Allocate<uint8_t>(8 * kMiB, {.wait = kLongTimeout});
  const auto names_both = AllOf(HasSubstr("an earlier request is waiting"),
                                HasSubstr("8 MiB in \"index\""));
  EXPECT_THAT(search.Allocate<uint8_t>(2 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted, names_both));
  EXPECT_THAT(PrometheusMetrics(nodes_[1].service()),
              HasSubstr("berth_tenant_refusals_total{tenant=\"search\"} 1\n"));

  // Only a node that answers in time can name the holders.
  EXPECT_TRUE(Eventually([&] {
    return testing::Value(
        search.Allocate<uint8_t>(2 * kMiB, {.wait = absl::Milliseconds(50)})
            .Get(),
        StatusIs(Code::kDeadlineExceeded, names_both));
  }));
  EXPECT_THAT(PrometheusMetrics(nodes_[1].service()),
              testing::ContainsRegex(
                  "berth_tenant_waits_total.tenant=.search.. [1-9]"));
  all = {};
  EXPECT_OK(waiter.Get());
}

TEST_F(HoldersTest, AWaitThatEndsBeforeItIsQueuedIsCounted) {
  const Cluster search = ConnectAs(Role::kClient, "search");
  const Remote all = Allocate(search, 8 * kMiB);
  // Only a node that answers in time hears of the wait.
  EXPECT_TRUE(Eventually([&] {
    const absl::Status status =
        search.Allocate<uint8_t>(2 * kMiB, {.wait = absl::Nanoseconds(1)})
            .Get()
            .status();
    EXPECT_THAT(status, StatusIs(Code::kDeadlineExceeded));
    return !absl::StrContains(status.message(), "before a node had answered");
  }));
  EXPECT_THAT(PrometheusMetrics(nodes_[1].service()),
              testing::ContainsRegex(
                  "berth_tenant_waits_total.tenant=.search.. [1-9]"));
}

TEST_F(HoldersTest, ANodeCountsARefusalOnceAndGivesTheQuotaForEachDevice) {
  AddNamedNode("third", "cpu=4x32MiB",
               {.service = {.tenant_quotas = {{"ads", 16 * kMiB}}}});
  const Cluster ads = ConnectAs(Role::kClient, "ads");
  const Remote held = Allocate(ads, 12 * kMiB);
  EXPECT_THAT(ads.Allocate<uint8_t>(12 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("quota")));
  EXPECT_THAT(PrometheusMetrics(nodes_[2].service()),
              HasSubstr("berth_tenant_refusals_total{tenant=\"ads\"} 1\n"));

  int waits = 0;
  EXPECT_TRUE(Eventually([&] {
    ++waits;
    const absl::Status status =
        ads.Allocate<uint8_t>(12 * kMiB, {.wait = absl::Milliseconds(100),
                                          .devices = {3, 4, 5, 6}})
            .Get()
            .status();
    EXPECT_THAT(status, StatusIs(Code::kDeadlineExceeded,
                                 Not(HasSubstr("bytes are free"))));
    return absl::StrContains(status.message(), "quota");
  }));
  EXPECT_THAT(PrometheusMetrics(nodes_[2].service()),
              testing::ContainsRegex(absl::StrCat(
                  "berth_tenant_waits_total.tenant=.ads.. [1-", waits, "]\n")));
}

TEST_F(HoldersTest, OutOfMemoryNamesHoldersAmongMoreDevicesThanItLists) {
  AddNamedNode("third", "cpu=20x2MiB");
  const Cluster search = ConnectAs(Role::kClient, "search");
  std::vector<Remote> held = {Allocate(search, 8 * kMiB)};
  // The last devices are the emptiest, so they are the ones that are asked.
  for (int device = 3; device < 23; ++device) {
    held.push_back(Allocate(search, device < 17 ? 2 * kMiB : kMiB,
                            {.devices = {device}, .label = "index"}));
  }
  EXPECT_THAT(search.Allocate<uint8_t>(2 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted,
                       AllOf(HasSubstr("1 MiB in \"index\""),
                             testing::EndsWith("and 7 more"))));

  DeviceSet sixteen = DeviceSet::None();
  for (int device = 0; device < 16; ++device) sixteen.Add(device);
  EXPECT_THAT(
      search.Allocate<uint8_t>(2 * kMiB, {.devices = sixteen}).Get(),
      StatusIs(Code::kResourceExhausted, Not(testing::EndsWith("more"))));
}

TEST_F(HoldersTest, ARequestThatCanNeverFitKeepsTheNodesReason) {
  const Cluster search = ConnectAs(Role::kClient, "search");
  EXPECT_THAT(
      search.Allocate<uint8_t>(1024, {.alignment = 16 * kMiB, .devices = {2}})
          .Get(),
      StatusIs(Code::kResourceExhausted,
               HasSubstr("aligned to 16777216, can never fit. device 2:")));
}

}  // namespace
}  // namespace berth::test
