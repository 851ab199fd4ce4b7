#ifndef BERTH_CLUSTER_TRANSPORT_SOURCE_FILTER_H_
#define BERTH_CLUSTER_TRANSPORT_SOURCE_FILTER_H_

#include <caf/io/basp/header.hpp>
#include <caf/io/basp/instance.hpp>
#include <caf/node_id.hpp>
#include <initializer_list>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "cluster/transport/tls_connection.h"

namespace berth::cluster {

// Inspects what one connection receives before CAF's protocol (BASP) does, so
// that a node id stands for that connection alone. BASP itself treats two
// connections with one id as one peer, and believes any source that a message
// names. For the network thread only.
//
// A client whose id is in use is given a random one, known only to this side. A
// dialled node whose id is in use is refused, since it is most likely one node
// under two addresses.
class SourceFilter {
 public:
  // `basp` must outlive the last call.
  SourceFilter(caf::io::basp::instance& basp, TlsConnection::Role role)
      : basp_(basp), role_(role) {}

  // Takes each header and each payload in turn, and may rewrite it. After an
  // error the connection must end.
  absl::Status operator()(std::span<char> bytes);

 private:
  absl::Status CheckHeader(std::span<const char> bytes);
  absl::Status ChoosePeerId(std::span<const char> handshake);
  // Writes `ids` over those that `payload` begins with.
  absl::Status Overwrite(std::span<char> payload,
                         std::initializer_list<caf::node_id> ids) const;

  caf::io::basp::instance& basp_;
  TlsConnection::Role role_;
  // The last header, while its payload has yet to arrive.
  std::optional<caf::io::basp::header> header_;
  // The id that this side uses for the peer. Empty until the handshake.
  caf::node_id peer_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_SOURCE_FILTER_H_
