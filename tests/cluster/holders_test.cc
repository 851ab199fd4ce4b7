// Who is told who holds a cluster's memory.

#include <string>
#include <vector>

#include "berth/metrics.h"
#include "cluster/identities.h"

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
      AllOf(HasSubstr("berth_tenant_bytes{tenant=\"ads\"} 3145728"),
            testing::ContainsRegex(
                "berth_tenant_refusals_total.tenant=.search.. [1-9]"),
            // On a busy machine the short wait can end before it has begun.
            testing::ContainsRegex(
                "berth_tenant_waits_total.tenant=.search.. [12]")));
}

}  // namespace
}  // namespace berth::test
