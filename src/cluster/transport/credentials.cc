#include "berth/cluster/credentials.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "cluster/transport/openssl.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth {
namespace {

using cluster::Owned;

constexpr absl::Duration kLongestLifetime = absl::Hours(24 * 36525);
// Certificates are backdated, in case another machine's clock is behind.
constexpr absl::Duration kBackdating = absl::Hours(1);

struct KeyAndCertificate {
  Owned<EVP_PKEY, EVP_PKEY_free> key;
  Owned<X509, X509_free> certificate;
};

using Extensions = std::initializer_list<std::pair<int, const char*>>;

bool AddExtensions(X509* certificate, X509* issuer, Extensions extensions) {
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value));
    if (!extension || !X509_add_ext(certificate, extension.get(), -1)) {
      return false;
    }
  }
  return true;
}

// Makes a key and a certificate, which is self-signed if `issuer` is null.
absl::StatusOr<KeyAndCertificate> Issue(absl::string_view role,
                                        absl::Duration lifetime,
                                        const KeyAndCertificate* issuer,
                                        Extensions extensions) {
  KeyAndCertificate made;
  made.key.reset(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  made.certificate.reset(X509_new());
  X509* const certificate = made.certificate.get();
  const KeyAndCertificate& signer = issuer != nullptr ? *issuer : made;

  uint64_t serial = 0;
  const bool has_serial =
      RAND_bytes(reinterpret_cast<uint8_t*>(&serial), sizeof(serial)) == 1;
  // The serial keeps two clusters' authorities from having the same name.
  const std::string name = absl::StrFormat("Berth %s %016x", role, serial);
  const bool is_signed =
      has_serial && made.key && certificate != nullptr &&
      X509_set_version(certificate, X509_VERSION_3) &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) &&
      X509_gmtime_adj(X509_getm_notBefore(certificate),
                      absl::ToInt64Seconds(-kBackdating)) &&
      X509_gmtime_adj(X509_getm_notAfter(certificate),
                      absl::ToInt64Seconds(lifetime)) &&
      X509_NAME_add_entry_by_txt(
          X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
          reinterpret_cast<const uint8_t*>(name.c_str()), -1, -1, 0) &&
      X509_set_issuer_name(certificate,
                           X509_get_subject_name(signer.certificate.get())) &&
      X509_set_pubkey(certificate, made.key.get()) &&
      AddExtensions(certificate, signer.certificate.get(), extensions) &&
      X509_sign(certificate, signer.key.get(), EVP_sha256()) > 0;
  if (is_signed) return made;
  return absl::InternalError("cannot make a certificate: " +
                             cluster::TakeOpenSslError());
}

absl::Status CannotCreate(const std::string& path, std::error_code error) {
  BERTH_RETURN_IF_ERROR(internal::CheckDescriptorError(error.value()));
  return absl::InvalidArgumentError(
      absl::StrFormat("cannot create \"%s\": %s",
                      absl::Utf8SafeCHexEscape(path), error.message()));
}

// Creates a file, or fails if it exists. Adds `path` to `created` once opened.
absl::Status Create(const std::string& path, mode_t mode,
                    absl::FunctionRef<int(BIO*)> write,
                    std::vector<std::string>& created) {
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file >= 0) {
    created.push_back(path);
    const Owned<BIO, BIO_free> out(BIO_new_fd(file, BIO_CLOSE));
    if (out != nullptr && write(out.get()) == 1) return absl::OkStatus();
  }
  return CannotCreate(path, {errno, std::generic_category()});
}

// Writes all three files, or none.
absl::Status Save(const KeyAndCertificate& authority,
                  const KeyAndCertificate& member, const Credentials& paths) {
  std::vector<std::string> created;
  absl::Cleanup undo = [&created] {
    for (const std::string& path : created) unlink(path.c_str());
  };
  const auto save_certificate = [&](const std::string& path,
                                    const KeyAndCertificate& of) {
    return Create(
        path, 0644,
        [&](BIO* out) { return PEM_write_bio_X509(out, of.certificate.get()); },
        created);
  };
  const auto write_key = [&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, member.key.get(), nullptr, nullptr, 0,
                                    nullptr, nullptr);
  };
  BERTH_RETURN_IF_ERROR(save_certificate(paths.authority, authority));
  BERTH_RETURN_IF_ERROR(save_certificate(paths.certificate, member));
  BERTH_RETURN_IF_ERROR(Create(paths.key, 0600, write_key, created));
  std::move(undo).Cancel();
  return absl::OkStatus();
}

}  // namespace

Credentials Credentials::In(const std::string& folder) {
  const std::filesystem::path path = folder;
  return {path / "ca.pem", path / "cert.pem", path / "key.pem"};
}

absl::StatusOr<Credentials> MakeCredentials(const std::string& folder,
                                            absl::Duration lifetime) {
  if (lifetime < absl::Seconds(1) || lifetime > kLongestLifetime) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the lifetime is %s, and must be from a second to 100 years",
        absl::FormatDuration(lifetime)));
  }
  BERTH_ASSIGN_OR_RETURN(const KeyAndCertificate authority,
                         Issue("authority", lifetime, nullptr,
                               {{NID_basic_constraints, "critical,CA:TRUE"},
                                {NID_key_usage, "critical,keyCertSign"},
                                {NID_subject_key_identifier, "hash"}}));
  BERTH_ASSIGN_OR_RETURN(const KeyAndCertificate member,
                         Issue("member", lifetime, &authority,
                               {{NID_basic_constraints, "critical,CA:FALSE"},
                                {NID_key_usage, "critical,digitalSignature"},
                                {NID_ext_key_usage, "serverAuth,clientAuth"},
                                {NID_authority_key_identifier, "keyid"}}));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return CannotCreate(folder, error);
  Credentials paths = Credentials::In(folder);
  BERTH_RETURN_IF_ERROR(Save(authority, member, paths));
  return paths;
}

}  // namespace berth
