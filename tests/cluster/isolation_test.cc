// Clients and tenants see none of each other's bytes, and keep to their quotas.

#include <algorithm>
#include <tuple>
#include <vector>

#include "cluster/rig.h"

namespace berth::test {
namespace {

class IsolationTest
    : public ClusterTest,
      public testing::WithParamInterface<std::tuple<AllocationKind, Spread>> {
 protected:
  static absl::StatusOr<std::vector<Remote>> Pair(const Cluster& cluster,
                                                  size_t bytes,
                                                  AllocateOptions options) {
    const auto [kind, spread] = GetParam();
    options.kind = kind;
    return cluster
        .AllocateGroup<uint8_t>(std::vector(2, bytes), spread,
                                Locality::kAnyNodes, options)
        .Get();
  }
};

TEST_P(IsolationTest, AGroupShowsNothingThatAnotherClientLeft) {
  AddNode("cpu=2x8MiB");
  const Cluster earlier = Connect();
  for (const Remote& member : std::vector(Pair(earlier, kMiB, {}).value())) {
    ASSERT_OK(Upload(earlier, member, Pattern(kMiB, 1)).Get());
  }
  ASSERT_EQ(BytesInUse(earlier), 0);
  const Cluster later = Connect();
  const std::vector<Remote> pair = Pair(later, kMiB, {}).value();
  ASSERT_EQ(pair.size(), 2);
  for (const Remote& member : pair) {
    EXPECT_TRUE(SameBytes(Download(later, member), Bytes(kMiB)));
  }
}

TEST_P(IsolationTest, AQuotaCountsPaddingAndEveryClient) {
  constexpr size_t kPage = 4 * kKiB;
  AddNode("cpu=2x64MiB", {.service = {.tenant_quotas = {{"ads", 4 * kMiB}}}});
  const Cluster first = Connect();
  const Cluster second = Connect();
  const AllocateOptions options = {.alignment = kPage, .tenant = "ads"};
  const Remote most = Allocate(first, 4 * kMiB - 8 * kPage, options);
  std::vector<std::vector<Remote>> pairs;
  absl::Status refusal;
  while (refusal.ok() && pairs.size() <= 4) {
    const auto pair = Pair(second, 1, options);
    refusal = pair.status();
    if (pair.ok()) pairs.push_back(*pair);
  }
  EXPECT_THAT(refusal, StatusIs(Code::kResourceExhausted, HasSubstr("quota")));
}

INSTANTIATE_TEST_SUITE_P(
    All, IsolationTest,
    testing::Combine(
        testing::Values(AllocationKind::kPooled, AllocationKind::kShareable,
                        AllocationKind::kDedicated),
        testing::Values(Spread::kOneDevice, Spread::kDistinctGpus)));

using NodeStagingTest = ClusterTest;

TEST_F(NodeStagingTest, LeavesNoClientsBytesInThePinnedPool) {
  constexpr size_t kPool = 16 * kMiB;
  AddNode("cpu=8MiB", {.service = {.max_pinned_bytes = kPool}});
  const Service& service = nodes_[0].service();
  const auto bytes_left_behind = [&] {
    const auto all =
        service.AllocatePinned<uint8_t>(kPool, {.wait = kLongTimeout})
            .Get()
            .value();
    return std::ranges::count(all, 7);
  };
  // A piece goes through the pool only if its cache has a block at once.
  const auto fill_the_cache = [&] {
    return service.AllocatePinned<char>(kMiB).Get().status();
  };
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, kMiB, {.tenant = "ads"});

  ASSERT_OK(fill_the_cache());
  ASSERT_OK(Upload(cluster, buffer, Bytes(kMiB, 7)).Get());
  EXPECT_EQ(bytes_left_behind(), 0);

  ASSERT_OK(fill_the_cache());
  EXPECT_TRUE(SameBytes(Download(cluster, buffer), Bytes(kMiB, 7)));
  EXPECT_EQ(bytes_left_behind(), 0);

  // The check does see bytes that nobody wiped.
  std::ranges::fill(service.AllocatePinned<uint8_t>(kMiB).Get().value(), 7);
  EXPECT_EQ(bytes_left_behind(), kMiB);
}

}  // namespace
}  // namespace berth::test
