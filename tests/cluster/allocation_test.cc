#include <algorithm>
#include <array>
#include <future>
#include <latch>
#include <memory>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "berth/policy.h"
#include "cluster/rig.h"
#include "support/no_new_threads.h"

namespace berth::test {
namespace {

using AllocationTest = ClusterTest;

std::set<int> DevicesOf(const std::vector<Remote>& buffers) {
  std::set<int> devices;
  for (const Remote& buffer : buffers) devices.insert(buffer.device());
  return devices;
}

TEST_F(AllocationTest, SpreadsABurstOverAllNodes) {
  AddNode("cpu=2x8MiB");
  AddNode("cpu=2x8MiB");
  const Cluster cluster = Connect();
  std::vector<Future<Remote>> burst(4);
  for (auto& future : burst) future = cluster.Allocate<uint8_t>(kMiB);
  std::vector<Remote> buffers;
  for (auto& future : burst) {
    ASSERT_OK_AND_ASSIGN(buffers.emplace_back(), future.Get());
  }
  EXPECT_THAT(DevicesOf(buffers), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(BytesInUse(cluster), 4 * kMiB);
  buffers.clear();
  EXPECT_EQ(BytesInUse(cluster), 0);
}

TEST_F(AllocationTest, FollowsThePolicyAndTheHints) {
  AddNode("cpu=16MiB");
  AddNode("cpu=4MiB,cpu=8MiB");
  const Cluster cluster = Connect({.policy = "best-fit"});
  EXPECT_EQ(Allocate(cluster, kMiB).device(), 1);
  EXPECT_EQ(Allocate(cluster, kMiB, {.min_free_bytes = 10 * kMiB}).device(), 0);
  const Remote anchor = Allocate(cluster, kMiB, {.devices = {2}});
  EXPECT_EQ(anchor.device(), 2);
  EXPECT_EQ(Allocate(cluster, kMiB, {.near = anchor}).device(), 2);
  EXPECT_THAT(
      cluster.Allocate<char>(1, {.min_compute_capability = {9, 0}}).Get(),
      StatusIs(Code::kResourceExhausted, HasSubstr("compute capability")));
}

TEST_F(AllocationTest, APolicyThatThrowsFailsOneRequest) {
  struct ThrowingPolicy : Policy {
    double Score(const PlacementRequest& request,
                 const Candidate& /*candidate*/) const override {
      if (request.bytes == 13) throw std::runtime_error("unlucky");
      return 0;
    }
  };
  AddNode("cpu=1MiB");
  const Cluster cluster =
      Connect({.custom_policy = std::make_shared<ThrowingPolicy>()});
  EXPECT_THAT(cluster.Allocate<char>(13).Get(),
              StatusIs(Code::kInternal, HasSubstr("unlucky")));
  ExpectServes(cluster);
}

TEST_F(AllocationTest, NeverShowsAnotherClientsBytes) {
  AddNode("cpu=1MiB");
  {
    const Cluster earlier = Connect();
    ASSERT_OK(Upload(earlier, Allocate(earlier, kMiB), Pattern(kMiB, 1)).Get());
  }
  const Cluster cluster = Connect();
  Remote buffer = Allocate(cluster, kMiB, {.wait = kLongTimeout});
  EXPECT_TRUE(SameBytes(Download(cluster, buffer), Bytes(kMiB)));

  ASSERT_OK(Upload(cluster, std::exchange(buffer, {}), Pattern(kMiB, 2)).Get());
  ASSERT_OK_AND_ASSIGN(
      const auto group,
      cluster
          .AllocateGroup<uint8_t>(std::vector(2, kMiB / 2), Spread::kOneDevice)
          .Get());
  ASSERT_EQ(group.size(), 2);
  for (const Remote& member : group)
    EXPECT_TRUE(SameBytes(Download(cluster, member), Bytes(kMiB / 2)));
}

TEST_F(AllocationTest, RacingClientsFillTheNodesAndNoMore) {
  AddNode("cpu=2x8MiB");
  AddNode("cpu=8MiB");
  const std::array<Cluster, 3> clients = {Connect(), Connect(), Connect()};
  std::vector<Future<Remote>> race;
  race.reserve(60);
  for (int i = 0; i < 60; ++i) {
    race.push_back(clients[i % 3].Allocate<uint8_t>(kMiB));
  }
  std::vector<Remote> won;
  for (Future<Remote>& future : race) {
    const absl::StatusOr<Remote> buffer = future.Get();
    if (buffer.ok()) {
      won.push_back(*buffer);
    } else {
      EXPECT_THAT(buffer, StatusIs(Code::kResourceExhausted));
    }
  }
  EXPECT_EQ(won.size(), 24);
  EXPECT_EQ(BytesInUse(clients[0]), 24 * kMiB);
}

TEST_F(AllocationTest, ADroppedBufferCountsAsFreeWhileACopyHoldsIt) {
  AddNode("cpu=8MiB");
  const Cluster cluster = Connect();
  const HostBuf<uint8_t> host(8 * kMiB);
  for (int i = 0; i < 12; ++i) {
    ASSERT_OK_AND_ASSIGN(const Remote all,
                         cluster.Allocate<uint8_t>(8 * kMiB).Get());
    const size_t bytes = i % 3 == 0 ? all.size() : 1;
    cluster.Copy(all.Slice(0, bytes), host.Slice(0, bytes)).Detach();
  }
}

TEST_F(AllocationTest, WaitsForAnotherClientsMemory) {
  AddNode("cpu=1MiB");
  const Cluster owner = Connect();
  const Cluster cluster = Connect();
  Remote held = Allocate(owner, kMiB);
  EXPECT_THAT(cluster.Allocate<char>(kMiB).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr(addresses_[0])));
  EXPECT_THAT(
      cluster.Allocate<char>(kMiB, {.wait = absl::Milliseconds(60)}).Get(),
      StatusIs(Code::kDeadlineExceeded));
  EXPECT_THAT(cluster.Allocate<char>(2 * kMiB, {.wait = kLongTimeout}).Get(),
              StatusIs(Code::kResourceExhausted));

  auto cancelled = cluster.Allocate<char>(kMiB, {.wait = kLongTimeout});
  auto waiter = cluster.Allocate<char>(kMiB, {.wait = kLongTimeout});
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));
  EXPECT_FALSE(waiter.ready());
  held = {};
  EXPECT_OK(waiter.Get());
}

TEST_F(AllocationTest, MemoryThatIsFreedBeforeItIsZeroedCanBeAllocatedAtOnce) {
  AddNode("cpu=64MiB");
  const Cluster cluster = Connect();
  for (int i = 0; i < 10; ++i)
    ASSERT_OK(cluster.Allocate<char>(64 * kMiB).Get());
}

TEST_F(AllocationTest, GroupsGoWhereTheyAskOrNowhere) {
  AddNode("cpu=2x8MiB");
  AddNode("cpu=3x4MiB");
  const Cluster cluster = Connect();
  const auto group = [&](size_t members, Spread spread, Locality locality) {
    return cluster
        .AllocateGroup<uint8_t>(std::vector(members, kMiB), spread, locality)
        .Get();
  };
  EXPECT_THAT(
      DevicesOf(group(3, Spread::kDistinctGpus, Locality::kOneNode).value()),
      ElementsAre(2, 3, 4));
  EXPECT_THAT(
      DevicesOf(group(3, Spread::kLinkedGpus, Locality::kAnyNodes).value()),
      ElementsAre(2, 3, 4));
  EXPECT_THAT(
      DevicesOf(group(5, Spread::kDistinctGpus, Locality::kAnyNodes).value()),
      ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(
      DevicesOf(group(6, Spread::kOneDevice, Locality::kAnyNodes).value()),
      ElementsAre(testing::Lt(2)));
  EXPECT_THAT(group(4, Spread::kDistinctGpus, Locality::kOneNode),
              StatusIs(Code::kResourceExhausted, HasSubstr("of one node")));

  // The first node grants its part of the group, which must then be freed.
  const Remote blocker = Allocate(cluster, 4 * kMiB, {.devices = {4}});
  EXPECT_THAT(group(5, Spread::kDistinctGpus, Locality::kAnyNodes),
              StatusIs(Code::kResourceExhausted));
  EXPECT_EQ(BytesInUse(cluster), blocker.size());
}

TEST_F(AllocationTest, AGroupGoesAroundADeviceThatWasFilledUnseen) {
  AddNode("cpu=3x4MiB");
  const Cluster cluster = Connect();
  for (int full = 0; full < 3; ++full) {
    // A node reports its own application's use only once a second.
    const auto unseen =
        nodes_[0].service().device(full).Allocate<char>(4 * kMiB).Get();
    ASSERT_OK(unseen);
    ASSERT_OK_AND_ASSIGN(
        auto group,
        cluster
            .AllocateGroup<uint8_t>(std::vector(2, kMiB), Spread::kDistinctGpus)
            .Get());
    EXPECT_EQ(DevicesOf(group).size(), 2);
    EXPECT_THAT(DevicesOf(group), testing::Not(testing::Contains(full)));
    group.clear();
    EXPECT_EQ(BytesInUse(cluster), 4 * kMiB);
  }
}

TEST_F(AllocationTest, AOneNodeGroupThatWaitsDoesNotBlockAGroupThatMaySpread) {
  for (int i = 0; i < 3; ++i) AddNode("cpu=2x1MiB");
  const Cluster cluster = Connect();
  std::vector<Remote> held(6);
  for (int i = 0; i < 6; ++i)
    held[i] = Allocate(cluster, kMiB, {.devices = {i}});
  const auto pair = [&](Locality locality) {
    return cluster.AllocateGroup<char>(std::vector(2, kMiB),
                                       Spread::kDistinctGpus, locality,
                                       {.wait = kLongTimeout});
  };
  const auto together = pair(Locality::kOneNode);
  auto anywhere = pair(Locality::kAnyNodes);
  // The first node is kept for the earlier group.
  held[2] = held[4] = {};
  EXPECT_OK(anywhere.Get());
  EXPECT_FALSE(together.ready());
}

TEST_F(AllocationTest, SlowCallbacksAreBoundedAndHoldUpNoNode) {
  AddNode("cpu=1MiB");
  Cluster cluster = Connect();
  std::latch go_on(1);
  Remote all = Allocate(cluster, kMiB);
  nodes_[0]
      .service()
      .Allocate<char>(1, {.wait = kLongTimeout})
      .Then([&](const auto& /*buffer*/) { go_on.wait(); });
  all = {};
  ExpectServes(cluster, {.wait = kLongTimeout});

  // The client answers an empty copy itself, so these quickly fill its callback
  // queue.
  const Remote nothing = Allocate(cluster, 0);
  const std::thread::id here = std::this_thread::get_id();
  absl::Status refusal;
  while (refusal.ok()) {
    cluster.Copy(nothing, nothing, {.wait_for_room = kLongTimeout})
        .Then([&](const absl::Status& status) {
          if (std::this_thread::get_id() != here) return go_on.wait();
          refusal = status;
        });
  }
  EXPECT_THAT(refusal, StatusIs(Code::kUnavailable, HasSubstr("callbacks")));
  go_on.count_down();
  cluster.Shutdown();
  nodes_[0].Shutdown();
}

TEST_F(AllocationTest, OneNodesQuotaSaysNothingOfAnothers) {
  AddNode("cpu=40x8MiB", {.service = {.tenant_quotas = {{"ads", kMiB}}}});
  AddNode("cpu=4MiB");
  EXPECT_EQ(Allocate(Connect(), 2 * kMiB, {.tenant = "ads"}).device(), 40);
}

TEST_F(AllocationTest, AGroupOverANodesQuotaIsSplitOrRefusedAtOnce) {
  AddNode("cpu=2x8MiB", {.service = {.tenant_quotas = {{"ads", 3 * kMiB}}}});
  const Cluster cluster = Connect();
  const auto pair = [&] {
    return cluster
        .AllocateGroup<uint8_t>(std::vector(2, 2 * kMiB), Spread::kDistinctGpus,
                                Locality::kAnyNodes,
                                {.wait = kLongTimeout, .tenant = "ads"})
        .Get();
  };
  const absl::Status refusal = pair().status();
  EXPECT_EQ(ReasonOf(refusal), Reason::kNeverFits);
  EXPECT_THAT(refusal.message(), HasSubstr("quota"));

  ASSERT_OK(cluster.Join(AddNode("cpu=4MiB")).Get());
  EXPECT_THAT(DevicesOf(pair().value()), ElementsAre(testing::Lt(2), 2));
}

TEST_F(AllocationTest, AnUnevenGroupOverTheOnlyNodesQuotaNeverFits) {
  AddNode("cpu=2x8MiB", {.service = {.tenant_quotas = {{"ads", 3 * kMiB}}}});
  const Cluster cluster = Connect();
  auto group = cluster.AllocateGroup<char>(
      std::array{2 * kMiB, 3 * kMiB}, Spread::kDistinctGpus,
      Locality::kAnyNodes, {.wait = kLongTimeout, .tenant = "ads"});
  EXPECT_EQ(ReasonOf(group.Get().status()), Reason::kNeverFits);
}

TEST_F(AllocationTest, AGroupThatAnotherSplitWouldSuitDoesNotGetNeverFits) {
  AddNode("cpu=2x8MiB", {.service = {.tenant_quotas = {{"ads", 5 * kMiB}}}});
  AddNode("cpu=4MiB");
  const Cluster cluster = Connect();
  auto group = cluster.AllocateGroup<char>(
      std::array{4 * kMiB, 2 * kMiB, 2 * kMiB}, Spread::kDistinctGpus,
      Locality::kAnyNodes, {.tenant = "ads"});
  const absl::Status refusal = group.Get().status();
  EXPECT_THAT(refusal, StatusIs(Code::kResourceExhausted, HasSubstr("quota")));
  EXPECT_NE(ReasonOf(refusal), Reason::kNeverFits);
}

TEST_F(AllocationTest, AWaiterThatAQuotaKeepsOffANodeHoldsUpNoOtherTenant) {
  AddNode("cpu=2MiB", {.service = {.tenant_quotas = {{"ads", kMiB}}}});
  AddNode("cpu=2MiB");
  const Cluster cluster = Connect();
  const Remote other = Allocate(cluster, 2 * kMiB, {.devices = {1}});
  const auto kept_off =
      cluster.Allocate<char>(2 * kMiB, {.wait = kLongTimeout, .tenant = "ads"});
  Remote held = Allocate(cluster, 2 * kMiB, {.wait = kLongTimeout});
  auto behind = cluster.Allocate<char>(2 * kMiB, {.wait = kLongTimeout});
  EXPECT_EQ(NodesUp(cluster), 2);
  held = {};
  EXPECT_OK(behind.Get());
  EXPECT_FALSE(kept_off.ready());
}

TEST_F(AllocationTest, AWaiterAsksANodeAgainThatRestartsWithAnotherQuota) {
  AddNode("cpu=2MiB");
  const std::string strict =
      AddNode("cpu=8MiB", {.service = {.tenant_quotas = {{"ads", kMiB}}}});
  const Cluster cluster = Connect();
  const Remote held = Allocate(cluster, 2 * kMiB, {.devices = {0}});
  auto waiter =
      cluster.Allocate<char>(2 * kMiB, {.wait = kLongTimeout, .tenant = "ads"});
  // Once this is refused, the node has refused the earlier waiter too.
  EXPECT_FALSE(cluster.Allocate<char>(2 * kMiB, {.tenant = "ads"}).Get().ok());
  nodes_[1].Shutdown();
  AddNode("cpu=8MiB", {.address = strict});
  EXPECT_EQ(waiter.Get().value().device(), 1);
}

TEST_F(AllocationTest, ObeysANodesQuotasAndDrains) {
  AddNode("cpu=2x8MiB", {.service = {.tenant_quotas = {{"ads", kMiB}}}});
  const Cluster cluster = Connect();
  EXPECT_THAT(cluster.Allocate<char>(2 * kMiB, {.tenant = "ads"}).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("quota")));
  EXPECT_EQ(ReasonOf(cluster
                         .Allocate<char>(
                             2 * kMiB, {.wait = kLongTimeout, .tenant = "ads"})
                         .Get()
                         .status()),
            Reason::kNeverFits);
  ASSERT_OK(nodes_[0].service().Drain(0).Get());
  EXPECT_EQ(Allocate(cluster, kMiB).device(), 1);
  // The client refuses by itself once it has heard of the drain.
  EXPECT_TRUE(Eventually([&] {
    const absl::Status refusal =
        cluster.Allocate<char>(1, {.devices = {0}}).Get().status();
    EXPECT_THAT(refusal, StatusIs(Code::kUnavailable));
    EXPECT_EQ(ReasonOf(refusal), Reason::kDraining);
    return absl::StartsWith(refusal.message(), "no device is available");
  }));
  EXPECT_THAT(
      cluster.Allocate<char>(1, {.devices = {2}}).Get().status().message(),
      HasSubstr("none of the 2 devices"));
}

TEST_F(AllocationTest, RefusesBadRequestsAtTheCall) {
  AddNode("cpu=1MiB");
  const Cluster cluster = Connect({.max_waiting_requests = 1});
  const auto refusal = [](auto future) {
    EXPECT_TRUE(future.ready());
    return future.Get().status();
  };
  EXPECT_THAT(refusal(cluster.Allocate<double>(SIZE_MAX)),
              StatusIs(Code::kInvalidArgument));
  EXPECT_THAT(refusal(cluster.Allocate<char>(SIZE_MAX)),
              StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(refusal(cluster.Allocate<char>(1, {.alignment = 48})),
              StatusIs(Code::kInvalidArgument, HasSubstr("48")));
  EXPECT_THAT(refusal(cluster.AllocateGroup<char>({}, Spread::kOneDevice)),
              StatusIs(Code::kInvalidArgument));

  const Remote held = Allocate(cluster, kMiB);
  const auto first = cluster.Allocate<char>(1, {.wait = kLongTimeout});
  EXPECT_EQ(
      ReasonOf(refusal(cluster.Allocate<char>(1, {.wait = kLongTimeout}))),
      Reason::kQueueFull);
}

TEST_F(AllocationTest, ShutdownFinishesCopiesEndsWaitsAndFreesAll) {
  AddNode("cpu=8MiB");
  Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, 8 * kMiB);
  Future<void> copy = Upload(cluster, buffer, Bytes(8 * kMiB));
  auto waiter = cluster.Allocate<char>(kMiB, {.wait = kLongTimeout});
  cluster.Shutdown();
  ASSERT_TRUE(copy.ready() && waiter.ready());
  EXPECT_OK(copy.Get());
  EXPECT_THAT(waiter.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(cluster.Stats().Get(), StatusIs(Code::kFailedPrecondition));
  const Cluster observer = Connect();
  EXPECT_TRUE(Eventually([&] { return BytesInUse(observer) == 0; }));
}

TEST_F(AllocationTest, ACallbackMayShutTheClientDown) {
  AddNode("cpu=1MiB");
  Cluster cluster = Connect();
  Remote held = Allocate(cluster, kMiB);
  std::promise<void> called;
  cluster.Allocate<char>(kMiB, {.wait = kLongTimeout})
      .Then([&](const auto& buffer) {
        EXPECT_OK(buffer);
        cluster.Shutdown();
        called.set_value();
      });
  held = {};
  called.get_future().wait();
  EXPECT_THAT(cluster.Allocate<char>(1).Get(),
              StatusIs(Code::kFailedPrecondition));
}

TEST_F(AllocationTest, WithNoMoreThreadsACallbackStillHoldsUpNoReply) {
  Serve("cpu=1MiB");
  const Cluster cluster = Connect();
  Remote held = Allocate(cluster, kMiB);
  const NoNewThreads no_new_threads;
  std::promise<bool> answered;
  cluster.Allocate<char>(kMiB, {.wait = kLongTimeout})
      .Then([&](const auto& /*buffer*/) {
        answered.set_value(cluster.Stats().WaitFor(kLongTimeout));
      });
  held = {};
  EXPECT_TRUE(answered.get_future().get());
}

}  // namespace
}  // namespace berth::test
