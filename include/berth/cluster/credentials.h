#ifndef BERTH_CLUSTER_CREDENTIALS_H_
#define BERTH_CLUSTER_CREDENTIALS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace berth {

// The paths of the PEM files for mutual TLS, which are reread for each
// connection. A node's certificate must name the host that clients dial, and a
// client's certificate names its tenant. See docs/operations.md.
struct Credentials {
  // Returns the paths of ca.pem, cert.pem, key.pem and crl.pem in `folder`.
  static Credentials In(const std::string& folder);

  // One or more authorities.
  std::string authority = {};
  std::string certificate = {};
  // The private key, which must have no passphrase.
  std::string key = {};
  // The authorities' revocation lists. The file need not exist, unless this is
  // a node whose certificate `berth certs` issued. When it changes, connections
  // to the peers that it revokes are closed.
  std::string revocations = {};
};

// Writes one set of files for all the nodes and clients of a new cluster to
// share, as plain `berth certs FOLDER` does. Whoever has them can act as any
// node, tenant or operator, and cannot be revoked, as the authority's key is
// discarded. Thread-safe. InvalidArgument if a file exists already or cannot be
// written, or if `lifetime` is not between a second and 100 years.
absl::StatusOr<Credentials> MakeCredentials(
    const std::string& folder, absl::Duration lifetime = absl::Hours(24 * 365));

}  // namespace berth

#endif  // BERTH_CLUSTER_CREDENTIALS_H_
