// Clients and nodes with equal CAF node ids, which CAF alone would confuse.

#include <deque>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "cluster/logged_node.h"
#include "cluster/rig.h"
#include "cluster/stock_peer.h"
#include "cluster/transport/protocol.h"

namespace berth::test {
namespace {

namespace wire = cluster::wire;

class NodeIdTest : public LoggedNodeTest {
 protected:
  static constexpr cluster::Id kBuffer = 1;

  void TearDown() override { nodes_[0].Shutdown(); }

  std::unique_ptr<StockPeer> Peer(const std::string& node_id = "") const {
    return std::make_unique<StockPeer>(authority_.credentials(), address_,
                                       node_id);
  }

  // Opens a session whose one buffer holds `text`.
  static void Store(StockPeer& peer, const std::string& text) {
    peer.Send({wire::Hello()});
    ASSERT_TRUE(std::holds_alternative<wire::Welcome>(peer.Receive().header));
    peer.Send({wire::Allocate{.id = kBuffer, .sizes = {4}, .devices = {0}}});
    ASSERT_OK(std::get<wire::Granted>(peer.Receive().header).status);
    peer.Send({wire::Write{.to = {kBuffer, 0}}, text});
    ASSERT_OK(std::get<wire::Done>(peer.Receive().header).status);
  }

  static std::string Load(StockPeer& peer) {
    peer.Send({wire::Read{.from = {kBuffer, 0}, .bytes = 4}});
    return peer.Receive().data;
  }
};

TEST_F(NodeIdTest, DoesNotComeFromTheMachine) {
  const StockPeer other(authority_.credentials(), AddNode("cpu=1MiB"));
  // CAF's own ids in one process differ only after these digits.
  constexpr size_t kDigits = 38;
  EXPECT_NE(Peer()->gateway_node_id().substr(0, kDigits),
            other.gateway_node_id().substr(0, kDigits));
}

TEST_F(NodeIdTest, ClientsWithTheSameIdHaveSeparateSessions) {
  const Cluster observer = Connect();
  const auto first = Peer();
  Store(*first, "1111");
  auto second = Peer(first->node_id());
  Store(*second, "2222");
  ASSERT_EQ(BytesInUse(observer), 8);
  EXPECT_EQ(Load(*first), "1111");
  EXPECT_EQ(Load(*second), "2222");

  second.reset();
  EXPECT_TRUE(Eventually([&] { return BytesInUse(observer) == 4; }));
  EXPECT_EQ(Load(*first), "1111");
}

TEST_F(NodeIdTest, DoesNotAdmitASecondClientToASession) {
  const auto first = Peer();
  Store(*first, "1111");
  const auto second = Peer(first->node_id());
  second->Send({wire::Write{.to = {kBuffer, 0}}, "2222"});
  second->AwaitEndOfGateway();
  EXPECT_EQ(Load(*first), "1111");
}

TEST_F(NodeIdTest, CanBeUsedAgainWhileAnotherClientThatHadItStays) {
  auto first = Peer();
  const std::string id = first->node_id();
  Store(*first, "1111");
  const auto second = Peer(id);
  Store(*second, "2222");
  first.reset();
  const auto third = Peer(id);
  Store(*third, "3333");
  EXPECT_EQ(Load(*second), "2222");
  EXPECT_EQ(Load(*third), "3333");
}

TEST_F(NodeIdTest, OfAnotherClientAsAMessagesSourceEndsTheConnection) {
  const auto first = Peer();
  Store(*first, "1111");
  const auto second = Peer();
  second->SendAs(*first, {wire::Write{.to = {kBuffer, 0}}, "2222"});
  ASSERT_TRUE(Logs("a connection may carry only its own"));
  second->AwaitEndOfGateway();
  EXPECT_EQ(Load(*first), "1111");
}

TEST_F(NodeIdTest, ASecondNodeWithTheSameIdIsRefused) {
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, 3);
  ASSERT_OK(Upload(cluster, buffer, {1, 2, 3}).Get());
  StockPeer twin(authority_.credentials(), "", Peer()->gateway_node_id());
  EXPECT_THAT(cluster.Join(twin.Listen()).Get(),
              StatusIs(Code::kAlreadyExists, HasSubstr("same process id")));
  EXPECT_THAT(Download(cluster, buffer), ElementsAre(1, 2, 3));
}

// Each program is process 1 of its own PID namespace, as in a container.
class SameProcessIdTest : public ClusterTest {
 protected:
  void SetUp() override {
    Child probe(InNamespace({"true"}), /*with_errors=*/true);
    const std::string why = probe.ReadAll();
    if (probe.Wait() != 0) GTEST_SKIP() << "no PID namespace here: " << why;
  }

  static std::vector<std::string> InNamespace(
      std::vector<std::string> command = {}) {
    command.insert(command.begin(), {"/usr/bin/env", "unshare", "--pid",
                                     "--map-root-user", "--kill-child"});
    return command;
  }
};

TEST_F(SameProcessIdTest, ClientsHaveSeparateSessions) {
  const std::string address = AddNode("cpu=32MiB");
  std::deque<Child> clients;
  for (int i = 0; i < 2; ++i) {
    clients.emplace_back(
        InNamespace({BERTH_BUSY_CLIENT, authority_.folder(), address}));
    ASSERT_EQ(clients.back().ReadLine(), "copying");
  }
  const Cluster observer = Connect();
  EXPECT_EQ(observer.Stats().Get().value()[0].clients, 3);
  EXPECT_EQ(BytesInUse(observer), 16 * kMiB);
}

TEST_F(SameProcessIdTest, NodesServeOneClient) {
  Serve("cpu=1MiB", {}, InNamespace());
  Serve("cpu=1MiB", {}, InNamespace());
  const Cluster cluster = Connect();
  ExpectServes(cluster, {.devices = {0}});
  ExpectServes(cluster, {.devices = {1}});
}

}  // namespace
}  // namespace berth::test
