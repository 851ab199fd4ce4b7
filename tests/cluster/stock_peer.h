#ifndef BERTH_TESTS_CLUSTER_STOCK_PEER_H_
#define BERTH_TESTS_CLUSTER_STOCK_PEER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "berth/cluster/credentials.h"
#include "cluster/transport/protocol.h"

namespace berth::test {

// A client made of plain caf::openssl, which says to a gateway whatever it is
// told to.
class StockPeer {
 public:
  // With a `node_id` it presents that one, and not CAF's own.
  explicit StockPeer(const Credentials& credentials,
                     const std::string& address = "",
                     const std::string& node_id = "");
  ~StockPeer();

  // For a peer that was given no address. Returns where it listens.
  std::string Listen();

  std::string node_id() const;
  std::string gateway_node_id() const;

  void Send(const cluster::Message& message,
            uint32_t version = cluster::kProtocolVersion);
  // Names the actor of `other` as the sender, as CAF does when it forwards.
  void SendAs(const StockPeer& other, const cluster::Message& message);
  void SendHeader(const std::string& bytes);
  // The next message that is not a Report, and its version.
  cluster::Message Receive(uint32_t* version = nullptr);

  void KillGateway();
  void AwaitEndOfGateway();
  // Whether anything comes back from the actors with which CAF spawns and
  // configures.
  bool FindsCafServers();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CLUSTER_STOCK_PEER_H_
