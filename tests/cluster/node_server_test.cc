// How a node handles bad requests from a client with a valid certificate.

#include <memory>
#include <string>
#include <variant>

#include "cluster/rig.h"
#include "cluster/stock_peer.h"
#include "cluster/transport/network.h"
#include "cluster/transport/protocol.h"

namespace berth::test {
namespace {

namespace wire = cluster::wire;
using cluster::kPieceBytes;
using cluster::kProtocolVersion;

class NodeServerTest : public ClusterTest {
 protected:
  void Open() {
    peer_.Send({wire::Hello()});
    ASSERT_TRUE(std::holds_alternative<wire::Welcome>(peer_.Receive().header));
  }
  absl::Status Ask(const wire::Allocate& request) {
    peer_.Send({request});
    return std::get<wire::Granted>(peer_.Receive().header).status;
  }
  absl::Status Ask(const cluster::Header& copy, const std::string& data = "") {
    peer_.Send({copy, data});
    return std::get<wire::Done>(peer_.Receive().header).status;
  }

  StockPeer peer_{authority_.credentials(), AddNode("cpu=2x8MiB")};
  const Cluster cluster_ = Connect();
};

TEST_F(NodeServerTest, ChecksEverySizeAndOffset) {
  Open();
  ASSERT_OK(Ask(wire::Allocate{.id = 1, .sizes = {2 * kMiB}, .devices = {0}}));
  EXPECT_OK(Ask(wire::Write{.to = {1, 2 * kMiB - 4}}, "last"));
  const auto out_of_range = StatusIs(Code::kOutOfRange);
  EXPECT_THAT(Ask(wire::Write{.to = {1, 2 * kMiB - 3}}, "last"), out_of_range);
  EXPECT_THAT(Ask(wire::Read{.from = {1, UINT64_MAX}, .bytes = 2}),
              out_of_range);
  EXPECT_THAT(
      Ask(wire::Move{.to = {1, 0}, .from = {1, 8}, .bytes = UINT64_MAX}),
      out_of_range);

  const auto invalid = StatusIs(Code::kInvalidArgument);
  EXPECT_THAT(Ask(wire::Move{.to = {1, 0}, .from = {1, 8}, .bytes = 9}),
              invalid);
  EXPECT_THAT(Ask(wire::Read{.from = {1, 0}, .bytes = UINT64_MAX}), invalid);
  EXPECT_THAT(Ask(wire::Write{.to = {1, 0}}, std::string(kPieceBytes + 1, 'x')),
              invalid);
  EXPECT_THAT(Ask(wire::Allocate{.id = 1, .sizes = {1}, .devices = {0}}),
              invalid);
  EXPECT_THAT(Ask(wire::Allocate{.id = 2, .devices = {0}}), invalid);
  EXPECT_THAT(Ask(wire::Allocate{.id = 2, .sizes = {1}}), invalid);
  EXPECT_THAT(
      Ask(wire::Allocate{.sizes = {1}, .spread = Spread{9}, .devices = {0}}),
      invalid);
  EXPECT_THAT(Ask(wire::Allocate{.sizes = {1}, .devices = {0}, .alignment = 3}),
              invalid);
  EXPECT_FALSE(
      Ask(wire::Allocate{.sizes = {1}, .devices = {-7}, .bookings = {{-7, 1}}})
          .ok());
  EXPECT_THAT(Ask(wire::Allocate{.sizes = {UINT64_MAX}, .devices = {0}}),
              StatusIs(Code::kResourceExhausted));
  EXPECT_EQ(BytesInUse(cluster_), 2 * kMiB);
}

TEST_F(NodeServerTest, KeepsAClientToItsOwnBuffers) {
  const Remote theirs = Allocate(cluster_, 3);
  ASSERT_OK(Upload(cluster_, theirs, {1, 2, 3}).Get());
  Open();
  for (cluster::Id guess = 0; guess < 4; ++guess) {
    const auto unknown =
        StatusIs(Code::kInvalidArgument, HasSubstr("no buffer"));
    peer_.Send({wire::Free{guess}});
    EXPECT_THAT(Ask(wire::Read{.from = {guess, 0}, .bytes = 3}), unknown);
    EXPECT_THAT(Ask(wire::Write{.to = {guess, 0}}, "xyz"), unknown);
  }
  EXPECT_THAT(Download(cluster_, theirs), ElementsAre(1, 2, 3));
}

TEST_F(NodeServerTest, HangsUpOnAMalformedHeader) {
  Open();
  ASSERT_OK(Ask(wire::Allocate{.sizes = {kMiB}, .devices = {0}}));
  peer_.SendHeader("nonsense");
  peer_.AwaitEndOfGateway();
  EXPECT_TRUE(Eventually([&] { return BytesInUse(cluster_) == 0; }));
  ExpectServes(cluster_);
}

TEST_F(NodeServerTest, HangsUpOnARequestWithNoSession) {
  peer_.Send({wire::GetStats()});
  peer_.AwaitEndOfGateway();
  ExpectServes(cluster_);
}

TEST_F(NodeServerTest, HangsUpOnAMessageOverTheLimit) {
  Open();
  peer_.Send({wire::Write(), std::string(5 * kPieceBytes, 'x')});
  peer_.AwaitEndOfGateway();
  ExpectServes(cluster_);
}

TEST_F(NodeServerTest, CannotBeKilledByAClient) {
  const Remote buffer = Allocate(cluster_, 3);
  peer_.KillGateway();
  peer_.AwaitEndOfGateway();
  EXPECT_OK(Upload(cluster_, buffer, {1, 2, 3}).Get());
  EXPECT_THAT(Download(cluster_, buffer), ElementsAre(1, 2, 3));
}

TEST_F(NodeServerTest, OffersNoneOfCafsOwnServers) {
  EXPECT_FALSE(peer_.FindsCafServers());

  // The probe does find them in a stock CAF program.
  StockPeer stock(authority_.credentials());
  StockPeer probe(authority_.credentials(), stock.Listen());
  EXPECT_TRUE(Eventually([&] { return probe.FindsCafServers(); }));
}

TEST_F(NodeServerTest, AnswersAnotherVersionWithItsOwn) {
  peer_.Send({wire::Hello()}, kProtocolVersion + 1);
  uint32_t version = 0;
  EXPECT_FALSE(
      std::holds_alternative<wire::Welcome>(peer_.Receive(&version).header));
  EXPECT_EQ(version, kProtocolVersion);
  EXPECT_EQ(cluster_.Stats().Get().value()[0].clients, 1);
}

// A fake node that accepts connections, and answers no request.
class SilentNodeTest : public ClusterTest, cluster::NetworkHandler {
 protected:
  void Start(uint32_t version) {
    network_ = cluster::Network::Create({authority_.credentials(), kLongTimeout,
                                         cluster::TlsSide::kNode, version},
                                        "lease")
                   .value();
    ASSERT_OK(network_->Start(*this));
    addresses_.push_back(network_->Listen({.port = 0}).value().ToString());
  }
  void TearDown() override { network_.reset(); }

 private:
  void OnMessage(cluster::PeerId, cluster::Message) override {}
  void OnLost(cluster::PeerId, const absl::Status&) override {}
  cluster::Instant Advance(cluster::Instant) override {
    return internal::kNever;
  }

  std::unique_ptr<cluster::Network> network_;
};

TEST_F(SilentNodeTest, OfAnotherVersionIsAClearError) {
  Start(99);
  AddNode("cpu=1MiB");
  EXPECT_THAT(TryConnect(),
              StatusIs(Code::kFailedPrecondition,
                       HasSubstr("version 99 of the protocol, and this client "
                                 "version " +
                                 std::to_string(kProtocolVersion))));
}

TEST_F(SilentNodeTest, ThatSendsOnlyHeartbeatsIsGivenUp) {
  Start(kProtocolVersion);
  // On a loaded machine the heartbeats themselves can be a second late.
  EXPECT_THAT(TryConnect({.node_timeout = absl::Seconds(1)}),
              StatusIs(Code::kUnavailable,
                       testing::ContainsRegex(
                           "does not answer as a node|heard for 1s")));
}

}  // namespace
}  // namespace berth::test
