#include "cluster/identity/identity.h"

#include <openssl/x509v3.h>

#include "memory/tenant.h"

namespace berth::cluster {
namespace {

bool IsFromBerthAuthority(X509* certificate) {
  return FieldOf(X509_get_issuer_name(certificate), NID_commonName)
      .starts_with(kAuthorityNamePrefix);
}

}  // namespace

std::string FieldOf(const X509_NAME* name, int nid) {
  const int index = X509_NAME_get_index_by_NID(name, nid, -1);
  if (index < 0 || X509_NAME_get_index_by_NID(name, nid, index) >= 0) return "";
  unsigned char* text = nullptr;
  const int size = ASN1_STRING_to_UTF8(
      &text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, index)));
  if (size < 0) return "";
  std::string value(reinterpret_cast<char*>(text), size);
  OPENSSL_free(text);
  return value;
}

// An authority that issues identities gives each a unit, so whatever name a
// client is given, it cannot pass as shared.
bool IsShared(X509* certificate) {
  const X509_NAME* const subject = X509_get_subject_name(certificate);
  return X509_NAME_entry_count(subject) == 1 &&
         FieldOf(subject, NID_commonName).starts_with(kSharedNamePrefix) &&
         IsFromBerthAuthority(certificate);
}

bool IsIssuedNode(X509* certificate) {
  return FieldOf(X509_get_subject_name(certificate),
                 NID_organizationalUnitName) == kNodeUnit &&
         IsFromBerthAuthority(certificate);
}

// OpenSSL's own check of the purpose passes a certificate that states none.
bool CanBeNode(X509* certificate) {
  return IsShared(certificate) ||
         ((X509_get_extension_flags(certificate) & EXFLAG_XKUSAGE) != 0 &&
          !ClientIdentityOf(certificate));
}

std::optional<ClientIdentity> ClientIdentityOf(X509* certificate) {
  using Role = ClientIdentity::Role;
  if (IsShared(certificate)) return ClientIdentity{Role::kShared, ""};
  const X509_NAME* const subject = X509_get_subject_name(certificate);
  const std::string unit = FieldOf(subject, NID_organizationalUnitName);
  const std::string name = FieldOf(subject, NID_commonName);
  if (name.empty() || name.size() > internal::kLongestTenantName ||
      (unit != kClientUnit && unit != kOperatorUnit))
    return std::nullopt;
  return ClientIdentity{unit == kClientUnit ? Role::kClient : Role::kOperator,
                        name};
}

}  // namespace berth::cluster
