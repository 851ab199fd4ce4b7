// What a certificate says about its holder.

#ifndef BERTH_CLUSTER_IDENTITY_IDENTITY_H_
#define BERTH_CLUSTER_IDENTITY_IDENTITY_H_

#include <openssl/x509.h>

#include <cstdint>
#include <optional>
#include <string>

namespace berth::cluster {

// The organisational units (OU) that mark a certificate's subject.
inline constexpr char kClientUnit[] = "berth-client";
inline constexpr char kOperatorUnit[] = "berth-operator";
inline constexpr char kNodeUnit[] = "berth-node";
// How the common names in the folder of MakeCredentials begin.
inline constexpr char kAuthorityNamePrefix[] = "Berth authority ";
inline constexpr char kSharedNamePrefix[] = "Berth member ";

// Who a node's peer is.
struct ClientIdentity {
  enum class Role : uint8_t {
    kClient,
    kOperator,
    // The one certificate that MakeCredentials gives a whole cluster. Its
    // holder is an operator, may act as any node, and chooses its own tenants.
    kShared,
  };

  bool is_operator() const { return role != Role::kClient; }

  Role role = Role::kClient;
  // The tenant of all its buffers. Empty for kShared.
  std::string name;
};

bool IsShared(X509* certificate);
// Whether `berth certs` issued it to a node, and so with a revocation list.
bool IsIssuedNode(X509* certificate);
// Whether the certificate states its purposes, and is no client's.
bool CanBeNode(X509* certificate);
// Unset unless the certificate is a client's, an operator's, or shared. It does
// not verify the certificate.
std::optional<ClientIdentity> ClientIdentityOf(X509* certificate);

// The value of the field `nid` of `name`. Empty unless it occurs exactly once.
std::string FieldOf(const X509_NAME* name, int nid);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_IDENTITY_IDENTITY_H_
