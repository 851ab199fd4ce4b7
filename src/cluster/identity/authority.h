// A cluster's certificate authority, as `berth certs` and `berth revoke` keep
// it in a folder:
//
//   ca.pem       its certificate
//   ca-key.pem   its private key
//   crl.pem      its revocation list
//   issued/      a copy of each certificate that it has issued

#ifndef BERTH_CLUSTER_IDENTITY_AUTHORITY_H_
#define BERTH_CLUSTER_IDENTITY_AUTHORITY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace berth::cluster {

struct Applicant {
  enum class Role : uint8_t { kNode, kClient, kOperator };

  Role role = Role::kClient;
  // A node's host names and IP addresses, or the one name of anyone else.
  std::vector<std::string> names;
};

struct IssuedCertificate {
  // The organisational unit, such as "berth-client".
  std::string unit;
  std::string name;
  std::string serial;
};

// All three give InvalidArgument for a bad name, lifetime or file, and replace
// no file but the revocation list. Several processes may use one authority.

absl::Status MakeAuthority(const std::string& authority,
                           absl::Duration lifetime);

// Writes the files of Credentials::In(folder), with a new key.
absl::StatusOr<IssuedCertificate> Issue(const std::string& authority,
                                        const Applicant& applicant,
                                        const std::string& folder,
                                        absl::Duration lifetime);

// Revokes, and returns, every certificate issued so far that has `name` as its
// name, one of its hosts, or its serial number. Some may have been revoked
// before. InvalidArgument if there is none.
absl::StatusOr<std::vector<IssuedCertificate>> Revoke(
    const std::string& authority, const std::string& name);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_IDENTITY_AUTHORITY_H_
