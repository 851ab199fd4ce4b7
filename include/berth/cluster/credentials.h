#ifndef BERTH_CLUSTER_CREDENTIALS_H_
#define BERTH_CLUSTER_CREDENTIALS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace berth {

// The paths of three PEM files for mutual TLS. Nodes and clients accept any
// peer whose certificate the authority has signed, whatever its name, and trust
// that peer not to attack them. The files are reread for each connection.
struct Credentials {
  // Returns the paths of ca.pem, cert.pem and key.pem in `folder`.
  static Credentials In(const std::string& folder);

  std::string authority = {};
  std::string certificate = {};
  // The private key, which must have no passphrase.
  std::string key = {};
};

// Writes the files of Credentials::In(folder) for a new cluster, as `berth
// certs` does. The certificate authority's private key is discarded, so no
// further certificates can be signed with it. Thread-safe. InvalidArgument if a
// file exists already or cannot be written, or if `lifetime` is not between a
// second and 100 years.
absl::StatusOr<Credentials> MakeCredentials(
    const std::string& folder, absl::Duration lifetime = absl::Hours(24 * 365));

}  // namespace berth

#endif  // BERTH_CLUSTER_CREDENTIALS_H_
