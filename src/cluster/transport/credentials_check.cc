#include "cluster/transport/credentials_check.h"

#include <openssl/ssl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "cluster/transport/openssl.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth::cluster {
namespace {

absl::Status Unusable(absl::string_view role, const std::string& path,
                      absl::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrFormat("cannot use the %s file \"%s\": %s", role,
                      absl::Utf8SafeCHexEscape(path), why));
}

absl::Status CheckReadable(absl::string_view role, const std::string& path) {
  if (path.empty()) {
    return Unusable(role, path,
                    "connections always use mutual TLS, and `berth certs` "
                    "makes the files");
  }
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0 || eaccess(path.c_str(), R_OK) != 0) {
    return Unusable(role, path, std::generic_category().message(errno));
  }
  // The file is read again for each connection, which a pipe does not allow.
  if (!S_ISREG(file.st_mode)) return Unusable(role, path, "not a regular file");
  return absl::OkStatus();
}

// Replaces OpenSSL's default, which prompts for a passphrase at the terminal.
int GiveNoPassphrase(char* /*out*/, int /*size*/, int /*writing*/,
                     void* /*context*/) {
  return -1;
}

// Why the context's certificate fails verification against its authority, or
// empty if it passes.
std::string WhyNotTrusted(SSL_CTX* context) {
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, &chain);
  if (check == nullptr ||
      X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context),
                          SSL_CTX_get0_certificate(context), chain) != 1) {
    return TakeOpenSslError();
  }
  if (X509_verify_cert(check.get()) == 1) return "";
  ERR_clear_error();
  return X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get()));
}

}  // namespace

absl::Status CheckCredentials(const Credentials& credentials) {
  const auto& [authority, certificate, key] = credentials;
  BERTH_RETURN_IF_ERROR(CheckReadable("authority", authority));
  BERTH_RETURN_IF_ERROR(CheckReadable("certificate", certificate));
  BERTH_RETURN_IF_ERROR(CheckReadable("key", key));
  // With no file descriptor left, OpenSSL would report a good file as unusable.
  BERTH_RETURN_IF_ERROR(internal::CheckDescriptorsLeft(1));

  const Owned<SSL_CTX, SSL_CTX_free> owned(SSL_CTX_new(TLS_method()));
  SSL_CTX* const context = owned.get();
  if (context == nullptr) return absl::InternalError(TakeOpenSslError());
  SSL_CTX_set_default_passwd_cb(context, GiveNoPassphrase);
  if (SSL_CTX_load_verify_file(context, authority.c_str()) != 1) {
    return Unusable("authority", authority, TakeOpenSslError());
  }
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1) {
    return Unusable("certificate", certificate, TakeOpenSslError());
  }
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) !=
          1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Unusable(
        "key", key,
        "it must be the certificate's key, in PEM, with no passphrase (" +
            TakeOpenSslError() + ")");
  }
  const std::string why = WhyNotTrusted(context);
  if (why.empty()) return absl::OkStatus();
  return Unusable("certificate", certificate,
                  "the authority does not vouch for it: " + why);
}

}  // namespace berth::cluster
