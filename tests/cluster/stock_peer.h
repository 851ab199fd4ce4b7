#ifndef BERTH_TESTS_CLUSTER_STOCK_PEER_H_
#define BERTH_TESTS_CLUSTER_STOCK_PEER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "berth/cluster/credentials.h"
#include "cluster/transport/protocol.h"

namespace berth::test {

// A client built on plain caf::openssl, which can send a node any message.
class StockPeer {
 public:
  // A non-empty `node_id` replaces the id that CAF would choose.
  explicit StockPeer(const Credentials& credentials,
                     const std::string& address = "",
                     const std::string& node_id = "");
  ~StockPeer();

  // Makes a peer that was given no address listen instead. Returns its address.
  std::string Listen();

  std::string node_id() const;
  std::string gateway_node_id() const;

  void Send(const cluster::Message& message,
            uint32_t version = cluster::kProtocolVersion);
  // Names the actor of `other` as the sender, as CAF does when it forwards.
  void SendAs(const StockPeer& other, const cluster::Message& message);
  void SendHeader(const std::string& bytes);
  // The next message that is not a LoadReport, and its version.
  cluster::Message Receive(uint32_t* version = nullptr);

  void KillGateway();
  void AwaitEndOfGateway();
  // Whether the other side's built-in SpawnServ or ConfigServ actor answers.
  bool FindsCafServers();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CLUSTER_STOCK_PEER_H_
