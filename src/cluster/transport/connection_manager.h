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

// Hands TLS connections to CAF's protocol (BASP) broker, and closes those that
// fall silent. For the network thread only.
class ConnectionManager {
 public:
  // `system` and `handler` must outlive this object.
  ConnectionManager(caf::actor_system& system, NetworkHandler& handler,
                    absl::Duration silence_timeout);
  ConnectionManager(const ConnectionManager&) = delete;
  ConnectionManager& operator=(const ConnectionManager&) = delete;
  // Ends every connection.
  ~ConnectionManager();

  const caf::actor& broker() const { return broker_; }

  void Listen(FileDescriptor socket);
  // Lets peers send to `actor`, and advertises it to peers that connect later.
  void Publish(const caf::actor& actor);

  // Starts TLS on `socket` and tracks the connection. For an outgoing socket,
  // the caller must then pass the connection to broker().
  absl::StatusOr<TlsConnection::Ptr> Adopt(FileDescriptor socket,
                                           TlsConnection::Role role);
  // The connection to a remote actor, or null if that connection has ended.
  TlsConnection::Ptr ConnectionOf(const caf::actor& remote) const;
  // `from` must be published, and the connection to `to` open. The message is
  // written at once: queued in the broker's mailbox, it could outlast that
  // connection, and go to the next one with the same node id.
  void Send(const caf::actor& from, const caf::actor& to,
            const caf::message& message);

  // Closes connections that have been silent too long. Call at each heartbeat.
  void Sweep(Instant now);

 private:
  class Doorman;

  struct Connection {
    TlsConnection::Ptr connection;
    TlsConnection::Role role;
  };

  caf::io::basp_broker& protocol() const;
  void ForgetFinished();
  void LimitHandshakes();

  caf::actor_system& system_;
  NetworkHandler& handler_;
  const absl::Duration silence_timeout_;
  const caf::actor broker_;
  caf::io::doorman_ptr doorman_;
  // Every tracked connection, oldest first.
  std::vector<Connection> connections_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_CONNECTION_MANAGER_H_
