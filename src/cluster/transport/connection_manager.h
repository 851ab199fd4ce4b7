#ifndef BERTH_CLUSTER_TRANSPORT_CONNECTION_MANAGER_H_
#define BERTH_CLUSTER_TRANSPORT_CONNECTION_MANAGER_H_

#include <caf/io/basp_broker.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/sharing.h"
#include "cluster/identity/revocation_watcher.h"
#include "cluster/transport/network.h"
#include "cluster/transport/tls_connection.h"

namespace berth::cluster {

// Hands TLS connections to CAF's protocol (BASP) broker, and closes those that
// fall silent or are revoked. For the network thread only.
class ConnectionManager {
 public:
  // `system` and `handler` must outlive this object.
  ConnectionManager(caf::actor_system& system, NetworkHandler& handler,
                    const Network::Setup& setup);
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
                                           TlsConnection::Role role,
                                           const std::string& host = "");
  // The connection to a remote actor, or null if that connection has ended.
  TlsConnection::Ptr ConnectionOf(const caf::actor& remote) const;
  // `from` must be published, and the connection to `to` open. The message is
  // written at once: queued in the broker's mailbox, it could outlast that
  // connection, and go to the next one with the same node id.
  void Send(const caf::actor& from, const caf::actor& to,
            const caf::message& message);

  // Closes connections that have been silent too long, or whose peer has been
  // revoked. Call at each heartbeat.
  void Sweep(Instant now);

 private:
  class Doorman;

  struct Connection {
    TlsConnection::Ptr connection;
    TlsConnection::Role role;
    // The RevocationWatcher::version that the peer was last checked against.
    uint64_t checked_version = 0;
  };

  caf::io::basp_broker& protocol() const;
  void ForgetFinished();
  void LimitHandshakes();
  void CloseRevoked();

  caf::actor_system& system_;
  NetworkHandler& handler_;
  const absl::Duration silence_timeout_;
  const Credentials credentials_;
  RevocationWatcher revocations_{credentials_.revocations};
  const caf::actor broker_;
  caf::io::doorman_ptr doorman_;
  caf::actor_id published_ = 0;
  // Every tracked connection, oldest first.
  std::vector<Connection> connections_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_CONNECTION_MANAGER_H_
