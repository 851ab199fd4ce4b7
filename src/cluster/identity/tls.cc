#include "cluster/identity/tls.h"

#include <openssl/x509v3.h>

#include <vector>

#include "cluster/identity/certificates.h"
#include "cluster/identity/identity.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth::cluster {
namespace {

using OwnedTlsContext = Owned<SSL_CTX, SSL_CTX_free>;

// OpenSSL's verdict on one step of a chain, with two exceptions: the shared
// certificate has no host or revocation list, and an authority need not be
// covered by a list.
int VerifyChain(int ok, X509_STORE_CTX* check) {
  if (ok == 1) return 1;
  const int error = X509_STORE_CTX_get_error(check);
  const bool has_no_list = error == X509_V_ERR_UNABLE_TO_GET_CRL;
  const bool is_other_host = error == X509_V_ERR_HOSTNAME_MISMATCH ||
                             error == X509_V_ERR_IP_ADDRESS_MISMATCH;
  const bool is_allowed =
      (has_no_list && X509_STORE_CTX_get_error_depth(check) > 0) ||
      ((has_no_list || is_other_host) &&
       IsShared(X509_STORE_CTX_get0_cert(check)));
  if (!is_allowed) return 0;
  X509_STORE_CTX_set_error(check, X509_V_OK);
  return 1;
}

// Also refuses a peer that only an earlier revocation list named.
int VerifyPeer(int ok, X509_STORE_CTX* check) {
  if (VerifyChain(ok, check) != 1) return 0;
  const auto* const tls = static_cast<SSL*>(
      X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
  if (!static_cast<const RevocationWatcher*>(SSL_get_app_data(tls))
           ->Revokes(X509_STORE_CTX_get0_chain(check)))
    return 1;
  X509_STORE_CTX_set_error(check, X509_V_ERR_CERT_REVOKED);
  return 0;
}

int VerifyNode(int ok, X509_STORE_CTX* check) {
  if (VerifyPeer(ok, check) != 1) return 0;
  if (CanBeNode(X509_STORE_CTX_get0_cert(check))) return 1;
  X509_STORE_CTX_set_error(check, X509_V_ERR_INVALID_PURPOSE);
  return 0;
}

// Also requires Berth's mark, as the authority may sign clients of other
// things.
int VerifyClient(int ok, X509_STORE_CTX* check) {
  if (VerifyPeer(ok, check) != 1) return 0;
  if (ClientIdentityOf(X509_STORE_CTX_get0_cert(check))) return 1;
  X509_STORE_CTX_set_error(check, X509_V_ERR_INVALID_PURPOSE);
  return 0;
}

// Verifies the context's own certificate, as a peer would.
absl::Status CheckOwnCertificate(SSL_CTX* context, TlsSide side,
                                 const Credentials& credentials) {
  const std::string& path = credentials.certificate;
  const bool is_node = side == TlsSide::kNode;
  X509* const own = SSL_CTX_get0_certificate(context);
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, &chain);
  if (check == nullptr ||
      X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context), own,
                          chain) != 1 ||
      X509_STORE_CTX_set_default(check.get(),
                                 is_node ? "ssl_server" : "ssl_client") != 1)
    return absl::InternalError(TakeOpenSslError());
  X509_STORE_CTX_set_verify_cb(check.get(), VerifyChain);
  const bool verified = X509_verify_cert(check.get()) == 1;
  ERR_clear_error();
  const int error = X509_STORE_CTX_get_error(check.get());
  if (!verified && error == X509_V_ERR_UNABLE_TO_GET_CRL) {
    return UnusableFile("revocation list", credentials.revocations,
                        "it has no list from the certificate's authority");
  }
  if (!verified && error != X509_V_ERR_INVALID_PURPOSE) {
    return UnusableFile("certificate", path,
                        std::string("the authority does not vouch for it: ") +
                            X509_verify_cert_error_string(error));
  }
  if (verified &&
      (is_node ? CanBeNode(own) : ClientIdentityOf(own).has_value()))
    return absl::OkStatus();
  return UnusableFile(
      "certificate", path,
      is_node ? "it is not a node's, which needs the purpose serverAuth, and "
                "no client's unit (OU)"
              : "it is not a client's or an operator's, which needs the "
                "purpose clientAuth, one common name, and the unit (OU) "
                "berth-client or berth-operator");
}

absl::StatusOr<OwnedTlsContext> LoadTlsContext(const Credentials& credentials,
                                               TlsSide side) {
  const auto& [authority, certificate, key, revocations] = credentials;
  BERTH_RETURN_IF_ERROR(CheckReadable("authority", authority));
  BERTH_RETURN_IF_ERROR(CheckReadable("certificate", certificate));
  BERTH_RETURN_IF_ERROR(CheckReadable("key", key));
  // With no file descriptor left, OpenSSL would report a good file as unusable.
  BERTH_RETURN_IF_ERROR(internal::CheckDescriptorsLeft(1));

  OwnedTlsContext owned(SSL_CTX_new(TLS_method()));
  SSL_CTX* const context = owned.get();
  if (context == nullptr) return absl::InternalError(TakeOpenSslError());
  SSL_CTX_set_default_passwd_cb(context, GiveNoPassphrase);
  if (SSL_CTX_load_verify_file(context, authority.c_str()) != 1)
    return UnusableFile("authority", authority, TakeOpenSslError());
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1)
    return UnusableFile("certificate", certificate, TakeOpenSslError());
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) !=
          1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return UnusableFile(
        "key", key,
        "it must be the certificate's key, in PEM, with no passphrase (" +
            TakeOpenSslError() + ")");
  }
  BERTH_ASSIGN_OR_RETURN(const std::vector<OwnedCrl> lists,
                         ReadRevocationLists(revocations));
  if (lists.empty() && IsIssuedNode(SSL_CTX_get0_certificate(context))) {
    return UnusableFile(
        "revocation list", revocations,
        "without one, revoked clients could connect; a node that `berth certs` "
        "issued needs the crl.pem from its authority's folder");
  }
  X509_STORE* const store = SSL_CTX_get_cert_store(context);
  for (const OwnedCrl& list : lists) {
    if (X509_STORE_add_crl(store, list.get()) != 1)
      return UnusableFile("revocation list", revocations, TakeOpenSslError());
  }
  if (!lists.empty())
    X509_STORE_set_flags(store,
                         X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
  BERTH_RETURN_IF_ERROR(CheckOwnCertificate(context, side, credentials));

  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // A peer is verified once for each connection, and keeps that identity.
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                     side == TlsSide::kNode ? VerifyClient : VerifyNode);
  return owned;
}

}  // namespace

absl::Status CheckCredentials(const Credentials& credentials, TlsSide side) {
  return LoadTlsContext(credentials, side).status();
}

absl::StatusOr<OwnedSsl> PrepareTls(const Credentials& credentials,
                                    const RevocationWatcher& revocations,
                                    TlsSide side, int socket,
                                    const std::string& host) {
  BERTH_ASSIGN_OR_RETURN(const OwnedTlsContext context,
                         LoadTlsContext(credentials, side));
  OwnedSsl tls(SSL_new(context.get()));
  if (tls == nullptr || SSL_set_fd(tls.get(), socket) != 1 ||
      SSL_set_app_data(tls.get(),
                       const_cast<RevocationWatcher*>(&revocations)) != 1)
    return absl::InternalError(TakeOpenSslError());
  if (side == TlsSide::kNode) {
    SSL_set_accept_state(tls.get());
    return tls;
  }
  // A common name is a client's own name, and must not pass for a host.
  SSL_set_hostflags(tls.get(), X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                                   X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  if (SSL_set1_host(tls.get(), host.c_str()) != 1)
    return absl::InternalError(TakeOpenSslError());
  SSL_set_connect_state(tls.get());
  return tls;
}

}  // namespace berth::cluster
