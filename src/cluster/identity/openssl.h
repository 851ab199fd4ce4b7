// Smart pointers and error text for OpenSSL.

#ifndef BERTH_CLUSTER_IDENTITY_OPENSSL_H_
#define BERTH_CLUSTER_IDENTITY_OPENSSL_H_

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>
#include <string>

namespace berth::cluster {

template <auto kFree>
struct FreeWith {
  void operator()(auto* object) const { kFree(object); }
};

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, FreeWith<kFree>>;

using OwnedBio = Owned<BIO, BIO_free>;
using OwnedCertificate = Owned<X509, X509_free>;
using OwnedCrl = Owned<X509_CRL, X509_CRL_free>;
using OwnedKey = Owned<EVP_PKEY, EVP_PKEY_free>;
using OwnedSsl = Owned<SSL, SSL_free>;

// Replaces OpenSSL's default, which prompts for a passphrase at the terminal.
inline int GiveNoPassphrase(char* /*out*/, int /*size*/, int /*writing*/,
                            void* /*context*/) {
  return -1;
}

// Returns the oldest error in this thread's OpenSSL error queue, and clears it.
inline std::string TakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gave no reason";
}

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_IDENTITY_OPENSSL_H_
