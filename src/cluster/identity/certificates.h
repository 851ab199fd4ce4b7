// Makes certificates and revocation lists, and reads and writes their files.

#ifndef BERTH_CLUSTER_IDENTITY_CERTIFICATES_H_
#define BERTH_CLUSTER_IDENTITY_CERTIFICATES_H_

#include <sys/types.h>

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cluster/identity/openssl.h"

namespace berth::cluster {

struct KeyAndCertificate {
  OwnedKey key;
  OwnedCertificate certificate;
};

struct CertificateRequest {
  std::string common_name;
  // The organisational unit, if not empty.
  std::string unit = {};
  // For a key's extendedKeyUsage. Empty for an authority.
  std::string purposes = {};
  // For subjectAltName, if not empty.
  std::string hosts = {};
  absl::Duration lifetime;
};

// `prefix`, followed by random digits.
absl::StatusOr<std::string> UniqueName(absl::string_view prefix);

// Makes a key and a certificate, which is self-signed if `issuer` is null.
// InvalidArgument for a bad lifetime or name.
absl::StatusOr<KeyAndCertificate> MakeCertificate(
    const CertificateRequest& request, const KeyAndCertificate* issuer);

// In upper-case hexadecimal, as `openssl x509 -serial` prints it.
std::string SerialOf(const X509* certificate);

// Adds `revoked` to `list`, and signs it. It lasts as long as the authority.
absl::Status SignRevocationList(X509_CRL* list,
                                const KeyAndCertificate& authority,
                                std::span<X509* const> revoked);

std::string ToPem(const X509* certificate);
std::string ToPem(const X509_CRL* list);
std::string ToPem(const EVP_PKEY* key);

// InvalidArgument, saying that the `role` file at `path` cannot be used.
absl::Status UnusableFile(absl::string_view role, const std::string& path,
                          absl::string_view why);
// UnusableFile unless `path` is a readable regular file.
absl::Status CheckReadable(absl::string_view role, const std::string& path);

absl::StatusOr<OwnedCertificate> ReadCertificate(absl::string_view role,
                                                 const std::string& path);
absl::StatusOr<OwnedKey> ReadKey(absl::string_view role,
                                 const std::string& path);
// Every list in the file. None if `path` is empty or does not exist.
absl::StatusOr<std::vector<OwnedCrl>> ReadRevocationLists(
    const std::string& path);

struct NewFile {
  std::string path;
  std::string text;
  mode_t mode = 0644;
};
// Creates all the files and their folders, or no file. Replaces nothing.
absl::Status CreateFiles(std::span<const NewFile> files);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_IDENTITY_CERTIFICATES_H_
