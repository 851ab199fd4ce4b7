#include "cluster/identity/certificates.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "berth/file_descriptor.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth::cluster {
namespace {

constexpr absl::Duration kLongestLifetime = absl::Hours(24 * 36525);
// Certificates and lists are backdated, in case another machine's clock is
// behind.
constexpr int64_t kBackdatingSeconds = 3600;

absl::Status OpenSslFailure(absl::string_view what) {
  return absl::InternalError(
      absl::StrFormat("cannot make %s: %s", what, TakeOpenSslError()));
}

absl::StatusOr<uint64_t> RandomNumber() {
  uint64_t number = 0;
  if (RAND_bytes(reinterpret_cast<uint8_t*>(&number), sizeof(number)) == 1)
    return number;
  return OpenSslFailure("a random number");
}

bool AddField(X509* certificate, int nid, const std::string& value) {
  return value.empty() ||
         X509_NAME_add_entry_by_NID(
             X509_get_subject_name(certificate), nid, MBSTRING_UTF8,
             reinterpret_cast<const uint8_t*>(value.data()),
             static_cast<int>(value.size()), -1, 0) == 1;
}

using OwnedExtension = Owned<X509_EXTENSION, X509_EXTENSION_free>;

bool AddExtensions(X509* certificate, X509* issuer,
                   const CertificateRequest& request) {
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  const auto add = [&](int nid, const std::string& value) {
    const OwnedExtension extension(
        X509V3_EXT_conf_nid(nullptr, &context, nid, value.c_str()));
    return extension && X509_add_ext(certificate, extension.get(), -1);
  };
  if (request.purposes.empty()) {
    return add(NID_basic_constraints, "critical,CA:TRUE") &&
           add(NID_key_usage, "critical,keyCertSign,cRLSign") &&
           add(NID_subject_key_identifier, "hash");
  }
  return add(NID_basic_constraints, "critical,CA:FALSE") &&
         add(NID_key_usage, "critical,digitalSignature") &&
         add(NID_ext_key_usage, request.purposes) &&
         add(NID_authority_key_identifier, "keyid") &&
         (request.hosts.empty() || add(NID_subject_alt_name, request.hosts));
}

template <typename Write>
std::string WriteToString(Write write) {
  const OwnedBio memory(BIO_new(BIO_s_mem()));
  BERTH_CHECK(memory != nullptr && write(memory.get()) == 1);
  char* text = nullptr;
  const auto size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<size_t>(size)};
}

absl::StatusOr<OwnedBio> OpenToRead(absl::string_view role,
                                    const std::string& path) {
  BERTH_RETURN_IF_ERROR(CheckReadable(role, path));
  OwnedBio file(BIO_new_file(path.c_str(), "re"));
  if (file != nullptr) return file;
  const std::string why = TakeOpenSslError();
  BERTH_RETURN_IF_ERROR(internal::CheckDescriptorsLeft(1));
  return UnusableFile(role, path, why);
}

absl::Status CannotCreate(const std::string& path, std::error_code error) {
  BERTH_RETURN_IF_ERROR(internal::CheckDescriptorError(error.value()));
  return absl::InvalidArgumentError(
      absl::StrFormat("cannot create \"%s\": %s",
                      absl::Utf8SafeCHexEscape(path), error.message()));
}

}  // namespace

absl::StatusOr<std::string> UniqueName(absl::string_view prefix) {
  BERTH_ASSIGN_OR_RETURN(const uint64_t number, RandomNumber());
  return absl::StrFormat("%s%016x", prefix, number);
}

absl::StatusOr<KeyAndCertificate> MakeCertificate(
    const CertificateRequest& request, const KeyAndCertificate* issuer) {
  if (request.lifetime < absl::Seconds(1) ||
      request.lifetime > kLongestLifetime) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the lifetime is %s, and must be from a second to 100 years",
        absl::FormatDuration(request.lifetime)));
  }
  BERTH_ASSIGN_OR_RETURN(const uint64_t serial, RandomNumber());
  KeyAndCertificate made;
  made.key.reset(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  made.certificate.reset(X509_new());
  X509* const certificate = made.certificate.get();
  if (!made.key || !certificate) return OpenSslFailure("a key");
  if (request.common_name.empty() ||
      !AddField(certificate, NID_organizationalUnitName, request.unit) ||
      !AddField(certificate, NID_commonName, request.common_name)) {
    ERR_clear_error();
    return absl::InvalidArgumentError(absl::StrFormat(
        "\"%s\" cannot be a certificate's name, which has from 1 to %d "
        "characters of UTF-8",
        absl::Utf8SafeCHexEscape(request.common_name), ub_common_name));
  }
  const KeyAndCertificate& signer = issuer != nullptr ? *issuer : made;
  const bool is_signed =
      X509_set_version(certificate, X509_VERSION_3) &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) &&
      X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdatingSeconds) &&
      X509_gmtime_adj(X509_getm_notAfter(certificate),
                      absl::ToInt64Seconds(request.lifetime)) &&
      X509_set_issuer_name(certificate,
                           X509_get_subject_name(signer.certificate.get())) &&
      X509_set_pubkey(certificate, made.key.get()) &&
      AddExtensions(certificate, signer.certificate.get(), request) &&
      X509_sign(certificate, signer.key.get(), EVP_sha256()) > 0;
  if (!is_signed) return OpenSslFailure("a certificate");
  return made;
}

std::string SerialOf(const X509* certificate) {
  return WriteToString([&](BIO* out) {
    return i2a_ASN1_INTEGER(out, X509_get0_serialNumber(certificate)) > 0;
  });
}

absl::Status SignRevocationList(X509_CRL* list,
                                const KeyAndCertificate& authority,
                                std::span<X509* const> revoked) {
  X509* const issuer = authority.certificate.get();
  const Owned<ASN1_TIME, ASN1_TIME_free> now(
      X509_gmtime_adj(nullptr, -kBackdatingSeconds));
  bool ok = list != nullptr && now != nullptr;
  for (X509* const certificate : revoked) {
    X509_REVOKED* const entry = X509_REVOKED_new();
    ok = ok && entry != nullptr &&
         X509_REVOKED_set_serialNumber(entry,
                                       X509_get_serialNumber(certificate)) &&
         X509_REVOKED_set_revocationDate(entry, now.get()) &&
         X509_CRL_add0_revoked(list, entry);
    if (!ok) X509_REVOKED_free(entry);
  }
  ok = ok && X509_CRL_set_version(list, X509_CRL_VERSION_2) &&
       X509_CRL_set_issuer_name(list, X509_get_subject_name(issuer)) &&
       X509_CRL_set1_lastUpdate(list, now.get()) &&
       X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(issuer)) &&
       X509_CRL_sort(list) &&
       X509_CRL_sign(list, authority.key.get(), EVP_sha256()) > 0;
  return ok ? absl::OkStatus() : OpenSslFailure("a revocation list");
}

std::string ToPem(const X509* certificate) {
  return WriteToString(
      [&](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

std::string ToPem(const X509_CRL* list) {
  return WriteToString(
      [&](BIO* out) { return PEM_write_bio_X509_CRL(out, list); });
}

std::string ToPem(const EVP_PKEY* key) {
  return WriteToString([&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key, nullptr, nullptr, 0, nullptr,
                                    nullptr);
  });
}

absl::Status UnusableFile(absl::string_view role, const std::string& path,
                          absl::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrFormat("cannot use the %s file \"%s\": %s", role,
                      absl::Utf8SafeCHexEscape(path), why));
}

absl::Status CheckReadable(absl::string_view role, const std::string& path) {
  if (path.empty()) {
    return UnusableFile(role, path,
                        "connections always use mutual TLS, and `berth certs` "
                        "makes the files");
  }
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0 || eaccess(path.c_str(), R_OK) != 0)
    return UnusableFile(role, path, std::generic_category().message(errno));
  // The file is read again for each connection, which a pipe does not allow.
  if (!S_ISREG(file.st_mode))
    return UnusableFile(role, path, "not a regular file");
  return absl::OkStatus();
}

absl::StatusOr<OwnedCertificate> ReadCertificate(absl::string_view role,
                                                 const std::string& path) {
  BERTH_ASSIGN_OR_RETURN(const OwnedBio file, OpenToRead(role, path));
  OwnedCertificate certificate(
      PEM_read_bio_X509(file.get(), nullptr, GiveNoPassphrase, nullptr));
  if (!certificate) return UnusableFile(role, path, TakeOpenSslError());
  return certificate;
}

absl::StatusOr<OwnedKey> ReadKey(absl::string_view role,
                                 const std::string& path) {
  BERTH_ASSIGN_OR_RETURN(const OwnedBio file, OpenToRead(role, path));
  OwnedKey key(
      PEM_read_bio_PrivateKey(file.get(), nullptr, GiveNoPassphrase, nullptr));
  if (!key) return UnusableFile(role, path, TakeOpenSslError());
  return key;
}

absl::StatusOr<std::vector<OwnedCrl>> ReadRevocationLists(
    const std::string& path) {
  constexpr char kRole[] = "revocation list";
  std::vector<OwnedCrl> lists;
  // A link to a missing file is an error, as somebody meant there to be a list.
  if (struct stat link = {};
      path.empty() || (lstat(path.c_str(), &link) != 0 && errno == ENOENT))
    return lists;
  BERTH_ASSIGN_OR_RETURN(const OwnedBio file, OpenToRead(kRole, path));
  while (X509_CRL* const list = PEM_read_bio_X509_CRL(
             file.get(), nullptr, GiveNoPassphrase, nullptr))
    lists.emplace_back(list);
  const bool at_end =
      ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string why = TakeOpenSslError();
  if (!at_end) return UnusableFile(kRole, path, why);
  if (lists.empty()) return UnusableFile(kRole, path, "it has no list in PEM");
  return lists;
}

absl::Status CreateFiles(std::span<const NewFile> files) {
  std::vector<std::string> created;
  absl::Cleanup undo = [&created] {
    for (const std::string& path : created) unlink(path.c_str());
  };
  for (const auto& [path, text, mode] : files) {
    const std::filesystem::path folder =
        std::filesystem::path(path).parent_path();
    std::error_code error;
    if (!folder.empty()) std::filesystem::create_directories(folder, error);
    if (error) return CannotCreate(folder, error);
    const FileDescriptor file(
        open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (file.get() < 0)
      return CannotCreate(path, {errno, std::generic_category()});
    created.push_back(path);
    // A write that stops short sets no error.
    errno = ENOSPC;
    if (write(file.get(), text.data(), text.size()) != std::ssize(text) ||
        fsync(file.get()) != 0)
      return CannotCreate(path, {errno, std::generic_category()});
  }
  std::move(undo).Cancel();
  return absl::OkStatus();
}

}  // namespace berth::cluster
