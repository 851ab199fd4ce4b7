#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "cluster/rig.h"
#include "limits/process.h"
#include "support/fork.h"

namespace berth::test {
namespace {

using MembershipTest = ClusterTest;

TEST_F(MembershipTest, StatsNumberTheDevicesInTheOrderOfTheAddresses) {
  AddNode("cpu=2x1MiB");
  AddNode("cpu=4MiB");
  const Cluster other = Connect({.addresses = {addresses_[0]}});
  const Cluster cluster = Connect({{addresses_[1], addresses_[0]}});
  const Remote buffer =
      Allocate(other, 4 * kKiB, {.devices = {1}, .label = "weights"});
  EXPECT_EQ(nodes_[0].service().device(1).Snapshot().Get().value().at(0).label,
            "weights");

  ASSERT_OK_AND_ASSIGN(const auto nodes, cluster.Stats().Get());
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_EQ(nodes[0].address, addresses_[1]);
  EXPECT_EQ(nodes[0].clients, 1);
  EXPECT_EQ(nodes[1].clients, 2);
  const RemoteDevice& used = nodes[1].devices.at(1);
  EXPECT_EQ(used.index, 2);
  EXPECT_EQ(used.properties.backend, "cpu");
  EXPECT_EQ(used.properties.capabilities.dtypes,
            nodes_[0].service().device(1).properties().capabilities.dtypes);
  EXPECT_EQ(Flatten(used.memory),
            Flatten(nodes_[0].service().device(1).MemoryStats().Get().value()));
  EXPECT_EQ(used.load.free_bytes, kMiB - 4 * kKiB);
  EXPECT_EQ(used.memory.buffers.current, 1);
}

TEST_F(MembershipTest, AWaiterTakesANodeThatJoins) {
  AddNode("cpu=1MiB");
  const Cluster cluster = Connect();
  const Remote held = Allocate(cluster, kMiB);
  Future<Remote> waiter =
      cluster.Allocate<uint8_t>(kMiB, {.wait = kLongTimeout});
  const std::string late = AddNode("cpu=1MiB");
  ASSERT_OK(cluster.Join(late).Get());
  EXPECT_EQ(waiter.Get().value().device(), 1);
  EXPECT_THAT(cluster.Join(late).Get(), StatusIs(Code::kAlreadyExists));
}

TEST_F(MembershipTest, LeavingFreesTheBuffersThere) {
  AddNode("cpu=1MiB");
  const std::string second = AddNode("cpu=1MiB");
  const Cluster cluster = Connect();
  const Remote there = Allocate(cluster, kMiB, {.devices = {1}});
  ASSERT_OK(cluster.Leave(second).Get());
  EXPECT_THAT(cluster.Leave(second).Get(), StatusIs(Code::kNotFound));
  EXPECT_EQ(cluster.Stats().Get().value().size(), 1);
  EXPECT_THAT(cluster.Allocate<char>(1, {.devices = {1}}).Get(),
              StatusIs(Code::kUnavailable, HasSubstr("left")));

  ASSERT_OK(cluster.Join(second).Get());
  EXPECT_THAT(Upload(cluster, there, Bytes(kMiB)).Get(),
              StatusIs(Code::kDataLoss));
  EXPECT_EQ(
      Allocate(cluster, kMiB, {.wait = kLongTimeout, .devices = {1}}).device(),
      1);
}

TEST_F(MembershipTest, ANodeThatIsDownAtFirstIsUsedOnceItIsUp) {
  const std::string late = AddNode("cpu=1MiB");
  AddNode("cpu=1MiB");
  nodes_[0].Shutdown();
  EXPECT_THAT(TryConnect({{late}}),
              StatusIs(Code::kUnavailable, HasSubstr("Connection refused")));
  const Cluster cluster = Connect();
  EXPECT_EQ(NodesUp(cluster), 1);
  const auto reason_for_too_much = [&] {
    return ReasonOf(cluster.Allocate<char>(2 * kMiB).Get().status());
  };
  // The node that has not been seen might be large enough.
  EXPECT_EQ(reason_for_too_much(), Reason::kNone);
  AddNode("cpu=2x1MiB", {.address = late});
  ASSERT_TRUE(Eventually([&] { return NodesUp(cluster) == 2; }));
  EXPECT_EQ(reason_for_too_much(), Reason::kNeverFits);
  ExpectServes(cluster, {.devices = {2}});
}

TEST_F(MembershipTest, AJoinThatFailsAddsNothing) {
  AddNode("cpu=1MiB");
  const Cluster cluster = Connect();
  const std::string gone = AddNode("cpu=1MiB");
  nodes_[1].Shutdown();
  EXPECT_THAT(cluster.Join(gone).Get(), StatusIs(Code::kUnavailable));
  EXPECT_THAT(cluster.Join("a b").Get(), StatusIs(Code::kInvalidArgument));
  EXPECT_EQ(cluster.Stats().Get().value().size(), 1);
}

TEST_F(MembershipTest, OneNodeCannotCountTwice) {
  const std::string address = AddNode("cpu=1MiB");
  const std::string alias = absl::StrReplaceAll(address, {{".0.0.", "."}});
  EXPECT_THAT(TryConnect({{address, address}}), StatusIs(Code::kAlreadyExists));
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, 3);
  EXPECT_THAT(cluster.Join(alias).Get(), StatusIs(Code::kAlreadyExists));
  EXPECT_THAT(Download(cluster, buffer), ElementsAre(0, 0, 0));
}

TEST_F(MembershipTest, ATakenPortIsAnError) {
  const NodeOptions options = {.service = {.devices = "cpu=1MiB"},
                               .address = AddNode("cpu=1MiB"),
                               .credentials = authority_.credentials()};
  EXPECT_THAT(ClusterNode::Start(options),
              StatusIs(Code::kUnavailable, HasSubstr("already in use")));
}

TEST_F(MembershipTest, NodesAndClientsThatStopLeaveNoDescriptor) {
  const auto run = [&] {
    ExpectServes(Connect({{AddNode("cpu=1MiB")}}));
    nodes_.clear();
  };
  run();
  const ptrdiff_t first = OpenDescriptors();
  for (int i = 0; i < 10; ++i) run();
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors() <= first; }));
}

TEST_F(MembershipTest, AForkedChildIsRefusedAndHarmsNothing) {
  SKIP_UNLESS_FORK_IS_SAFE();
  AddNode("cpu=1MiB");
  Cluster cluster = Connect();
  Remote buffer = Allocate(cluster, 3);
  const pid_t child = fork();
  if (child == 0) {
    const Cluster inherited = std::move(cluster);
    nodes_[0].Shutdown();
    nodes_.clear();
    buffer = {};
    _exit(absl::IsFailedPrecondition(inherited.Stats().Get().status()) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(Download(cluster, buffer), ElementsAre(0, 0, 0));
}

TEST_F(MembershipTest, AChildOfAClientAloneGetsNoPendingReply) {
  SKIP_UNLESS_FORK_IS_SAFE();
  Serve("cpu=1MiB");
  const Cluster cluster = Connect();
  const Remote all = Allocate(cluster, kMiB);
  Future<Remote> pending = cluster.Allocate<uint8_t>(1, {.wait = kLongTimeout});
  const pid_t child = fork();
  if (child == 0)
    _exit(absl::IsFailedPrecondition(pending.Get().status()) ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace berth::test
