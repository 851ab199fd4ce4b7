// Real processes, killed and frozen while data moves.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <latch>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "cluster/rig.h"

namespace berth::test {
namespace {

// Long enough that live peers do not time out on a loaded machine.
constexpr absl::Duration kTimeout = absl::Seconds(4);

// The parameter is the signal.
class FailureTest : public ClusterTest,
                    public testing::WithParamInterface<int> {
 protected:
  static bool freezes() { return GetParam() == SIGSTOP; }
  // Allows the documented 250 ms past the timeout, and more for a loaded
  // machine.
  static bool IsInTime(absl::Time signalled) {
    return absl::Now() - signalled < 2 * kTimeout;
  }
};

TEST_P(FailureTest, OfANodeFailsItsRequestsAndNoOthers) {
  const std::string victim = Serve("cpu=64MiB");
  Serve("cpu=64MiB");
  Cluster cluster =
      Connect({.node_timeout = freezes() ? kTimeout : kLongTimeout});
  constexpr size_t kBytes = 8 * kMiB;
  const Remote doomed = Allocate(cluster, kBytes, {.devices = {0}});
  Remote relayed = Allocate(cluster, kBytes, {.devices = {1}});
  Remote safe = Allocate(cluster, kBytes, {.devices = {1}});
  ASSERT_OK(Upload(cluster, safe, Pattern(kBytes, 3)).Get());

  // Far more than can be done before the signal.
  constexpr int kCopies = 4000;
  const HostBuf<uint8_t> zeros(kBytes);
  const HostBuf<uint8_t> sink(kBytes);
  std::vector<std::atomic<int>> replies(kCopies);
  std::vector<absl::Status> statuses(kCopies);
  std::latch under_way(1);
  std::latch answered(kCopies);
  for (int i = 0; i < kCopies; ++i) {
    Future<void> copy = i % 4 == 0   ? cluster.Copy(doomed, zeros)
                        : i % 4 == 1 ? cluster.Copy(sink, doomed)
                        : i % 4 == 2 ? cluster.Copy(relayed, doomed)
                                     : cluster.Copy(doomed, relayed);
    copy.Then([&, i](const absl::Status& status) {
      statuses[i] = status;
      ++replies[i];
      if (i == 2) under_way.count_down();
      answered.count_down();
    });
  }
  under_way.wait();
  freezes() ? servers_[0].Freeze() : servers_[0].Signal(SIGKILL);
  const absl::Time signalled = absl::Now();

  // This allocation may be offered to the failed node first.
  Future<Remote> rerouted = cluster.Allocate<uint8_t>(kMiB);
  Future<std::vector<NodeStats>> stats = cluster.Stats();
  EXPECT_TRUE(SameBytes(Download(cluster, safe), Pattern(kBytes, 3)));
  answered.wait();
  EXPECT_TRUE(IsInTime(signalled));
  EXPECT_EQ(rerouted.Get().value().device(), 1);
  EXPECT_THAT(stats.Get().value()[0].status, StatusIs(Code::kUnavailable));
  EXPECT_OK(statuses.front());
  EXPECT_THAT(statuses.back(), StatusIs(Code::kDataLoss, HasSubstr(victim)));
  EXPECT_THAT(statuses,
              testing::Each(testing::AnyOf(IsOk(), StatusIs(Code::kDataLoss))));
  ExpectServes(cluster);
  safe = relayed = {};
  EXPECT_TRUE(Eventually([&] { return BytesInUse(cluster) == 0; }));

  // The node comes back, as the same process or as a new one.
  if (freezes()) {
    servers_[0].Signal(SIGCONT);
  } else {
    servers_[0].Wait();
    Serve("cpu=64MiB", {"--listen", victim});
  }
  ASSERT_TRUE(Eventually([&] { return NodesUp(cluster) == 2; }));
  EXPECT_THAT(cluster.Copy(sink, doomed).Get(), StatusIs(Code::kDataLoss));
  ExpectServes(cluster, {.devices = {0}});
  EXPECT_TRUE(Eventually([&] { return BytesInUse(cluster) == 0; }));
  cluster.Shutdown();
  for (const std::atomic<int>& count : replies) ASSERT_EQ(count, 1);
}

TEST_P(FailureTest, OfAClientGivesItsMemoryBack) {
  const std::vector<std::string> lease = {
      "--lease", absl::FormatDuration(freezes() ? kTimeout : kLongTimeout)};
  const std::string first = Serve("cpu=64MiB", lease);
  const std::string second = Serve("cpu=64MiB", lease);
  const Cluster observer = Connect();
  // The observer is idle for longer than the lease, and must still keep this.
  Remote kept = Allocate(observer, kMiB);

  Child client({BERTH_BUSY_CLIENT, authority_.folder(), first, second});
  ASSERT_EQ(client.ReadLine(), "copying");
  EXPECT_EQ(BytesInUse(observer), 17 * kMiB);
  freezes() ? client.Freeze() : client.Signal(SIGKILL);
  const absl::Time signalled = absl::Now();
  const std::vector<size_t> nearly_all(2, 60 * kMiB);
  EXPECT_OK(observer
                .AllocateGroup<char>(nearly_all, Spread::kDistinctGpus,
                                     Locality::kAnyNodes,
                                     {.wait = kLongTimeout})
                .Get());
  EXPECT_TRUE(IsInTime(signalled));
  EXPECT_TRUE(SameBytes(Download(observer, kept), Bytes(kMiB)));
  kept = {};
  EXPECT_TRUE(Eventually([&] { return BytesInUse(observer) == 0; }));

  if (!freezes()) return;
  client.Signal(SIGCONT);
  EXPECT_THAT(client.ReadLine(), HasSubstr("all answered after DATA_LOSS"));
  EXPECT_EQ(client.Wait(), 0);
}

INSTANTIATE_TEST_SUITE_P(All, FailureTest, testing::Values(SIGKILL, SIGSTOP),
                         [](const testing::TestParamInfo<int>& signal) {
                           return signal.param == SIGKILL ? "Death" : "Freeze";
                         });

using FrozenNodeTest = ClusterTest;

TEST_F(FrozenNodeTest, HoldsUpStatsOnlyUntilTheirTimeout) {
  Serve("cpu=1MiB");
  const Cluster cluster = Connect();
  servers_[0].Freeze();
  EXPECT_THAT(cluster.Stats(absl::Milliseconds(20)).Get().value()[0].status,
              StatusIs(Code::kDeadlineExceeded));
  servers_[0].Signal(SIGCONT);
  EXPECT_EQ(NodesUp(cluster), 1);
}

TEST_F(FrozenNodeTest, HoldsUpAnAllocationOnlyUntilItsWaitEnds) {
  Serve("cpu=1MiB");
  AddNode("cpu=1MiB");
  const Cluster cluster = Connect();
  servers_[0].Freeze();
  constexpr absl::Duration kWait = absl::Milliseconds(400);
  const absl::Time start = absl::Now();
  auto group =
      cluster.AllocateGroup<char>(std::vector(2, kMiB), Spread::kDistinctGpus,
                                  Locality::kAnyNodes, {.wait = kWait});
  ASSERT_TRUE(group.WaitFor(kLongTimeout / 2));
  EXPECT_GE(absl::Now() - start, kWait);
  EXPECT_THAT(group.Get(), StatusIs(Code::kDeadlineExceeded,
                                    HasSubstr("before a node had answered")));

  // What the live node granted is freed at once, and the rest when it comes.
  ExpectServes(cluster, {.wait = kLongTimeout / 2, .devices = {1}});
  servers_[0].Signal(SIGCONT);
  ExpectServes(cluster, {.wait = kLongTimeout / 2, .devices = {0}});
  EXPECT_TRUE(Eventually([&] { return BytesInUse(cluster) == 0; }));
}

TEST_F(FrozenNodeTest, HoldsUpNoRefusalByAnother) {
  Serve("cpu=1MiB");
  Serve("cpu=1MiB");
  const Cluster cluster = Connect();
  const Remote full = Allocate(cluster, kMiB, {.devices = {0}});
  Remote dropped = Allocate(cluster, kMiB, {.devices = {1}});
  servers_[1].Freeze();
  Future<void> stuck = Upload(cluster, std::exchange(dropped, {}), Bytes(kMiB));
  EXPECT_THAT(cluster.Allocate<char>(1, {.devices = {0}}).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_FALSE(stuck.ready());
  servers_[1].Signal(SIGCONT);
  EXPECT_OK(stuck.Get());
}

TEST_F(FrozenNodeTest, IsSentNoMoreThanTheWindow) {
  Serve("cpu=32MiB");
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, 32 * kMiB);
  const auto let_the_client_catch_up = [&] {
    EXPECT_OK(cluster.Stats(absl::Milliseconds(20)).Get());
  };
  servers_[0].Freeze();
  Future<void> upload = Upload(cluster, buffer, Bytes(buffer.size(), 1));
  let_the_client_catch_up();
  upload.Cancel();
  let_the_client_catch_up();
  servers_[0].Signal(SIGCONT);
  EXPECT_THAT(upload.Get(), StatusIs(Code::kCancelled));
  EXPECT_EQ(std::ranges::count(Download(cluster, buffer), 1), 4 * kMiB);
}

TEST_F(FrozenNodeTest, CannotBeConnectedTo) {
  Serve("cpu=1MiB");
  servers_[0].Freeze();
  EXPECT_THAT(TryConnect({.node_timeout = absl::Seconds(1)}),
              StatusIs(Code::kUnavailable, HasSubstr("heard for 1s")));
}

}  // namespace
}  // namespace berth::test
