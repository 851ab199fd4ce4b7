#ifndef BERTH_CLUSTER_TRANSPORT_SOURCE_FILTER_H_
#define BERTH_CLUSTER_TRANSPORT_SOURCE_FILTER_H_

#include <caf/io/basp/header.hpp>
#include <caf/io/basp/instance.hpp>
#include <caf/node_id.hpp>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "cluster/transport/tls_connection.h"

namespace berth::cluster {

// Inspects what one connection receives before CAF's protocol (BASP) does, so
// that a node id stands for that connection alone. BASP itself treats two
// connections with one id as one peer, and believes any source that a message
// names. For the network thread only.
//
// An incoming peer whose id is in use gets a random id, known only to this
// side. An outgoing connection to an id in use is refused, since that is most
// likely one node under two addresses.
//
// It also lets only Berth's own type of message reach the gateway. CAF would
// otherwise let any peer kill that actor, and so end every client's session.
class SourceFilter {
 public:
  // `basp` and `gateway` must stay alive for as long as the filter is called.
  SourceFilter(caf::io::basp::instance& basp, TlsConnection::Role role,
               const caf::actor_id& gateway);

  // Takes each header and each payload in turn, and may rewrite it. After an
  // error the connection must end.
  absl::Status operator()(std::span<char> bytes);

 private:
  absl::Status CheckHeader(std::span<const char> bytes);
  absl::Status ChoosePeerId(std::span<const char> handshake);
  // Overwrites the node ids at the start of `payload` with `ids`.
  absl::Status Overwrite(std::span<char> payload,
                         std::initializer_list<caf::node_id> ids) const;

  caf::io::basp::instance& basp_;
  TlsConnection::Role role_;
  const caf::actor_id& gateway_;
  // How the payload of every message to the gateway must begin.
  std::vector<char> gateway_prefix_;
  // The last header, while its payload has yet to arrive.
  std::optional<caf::io::basp::header> header_;
  // The id that this side uses for the peer. Empty until the handshake.
  caf::node_id peer_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_SOURCE_FILTER_H_
