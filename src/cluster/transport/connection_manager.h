#ifndef BERTH_CLUSTER_TRANSPORT_CONNECTION_MANAGER_H_
#define BERTH_CLUSTER_TRANSPORT_CONNECTION_MANAGER_H_

#include <caf/io/basp_broker.hpp>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/sharing.h"
#include "cluster/transport/network.h"
#include "cluster/transport/tls_connection.h"

namespace berth::cluster {

// Gives TLS connections to CAF's protocol broker, and ends those that fall
// silent. For the network thread only.
class ConnectionManager {
 public:
  // `system` and `endpoint` must outlive it.
  ConnectionManager(caf::actor_system& system, Endpoint& endpoint,
                    absl::Duration patience);
  ConnectionManager(const ConnectionManager&) = delete;
  ConnectionManager& operator=(const ConnectionManager&) = delete;
  // Ends every connection.
  ~ConnectionManager();

  const caf::actor& broker() const { return broker_; }

  void Listen(FileDescriptor socket);
  // Lets peers send to `actor`, and gives it to those who connect from now on.
  void Publish(const caf::actor& actor);

  // The caller passes a dialled connection on to broker().
  absl::StatusOr<TlsConnection::Ptr> Adopt(FileDescriptor socket,
                                           TlsConnection::Role role);
  // The connection that the messages of a remote actor came on, or null if
  // that has ended.
  TlsConnection::Ptr ConnectionOf(const caf::actor& remote) const;
  // `from` is published, and the connection of `to` is open. The message is
  // written at once: in the broker's mailbox it could outlast that connection,
  // and go to the next with the same node id.
  void Send(const caf::actor& from, const caf::actor& to,
            const caf::message& message);

  // Call it at each heartbeat.
  void Sweep(Instant now);

 private:
  class Doorman;

  struct Connection {
    TlsConnection::Ptr connection;
    TlsConnection::Role role;
  };

  caf::io::basp_broker& protocol() const;
  void ForgetFinished();
  void LimitStrangers();

  caf::actor_system& system_;
  Endpoint& endpoint_;
  const absl::Duration patience_;
  const caf::actor broker_;
  caf::io::doorman_ptr doorman_;
  // In the order of their arrival.
  std::vector<Connection> connections_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_CONNECTION_MANAGER_H_
