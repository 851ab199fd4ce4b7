#include "cluster/identity/authority.h"

#include <fcntl.h>
#include <openssl/x509v3.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "berth/cluster/credentials.h"
#include "berth/file_descriptor.h"
#include "cluster/identity/certificates.h"
#include "cluster/identity/identity.h"
#include "core/status_macros.h"

namespace berth::cluster {
namespace {

namespace fs = std::filesystem;

struct AuthorityPaths {
  explicit AuthorityPaths(const fs::path& folder)
      : certificate(folder / "ca.pem"),
        key(folder / "ca-key.pem"),
        revocations(folder / "crl.pem"),
        issued(folder / "issued") {}

  std::string certificate;
  std::string key;
  std::string revocations;
  fs::path issued;
};

struct OpenedAuthority {
  // Keeps other processes out, so that none loses another's revocation.
  FileDescriptor lock;
  KeyAndCertificate own;
  OwnedCrl revocations;
};

absl::StatusOr<OpenedAuthority> OpenAuthority(const AuthorityPaths& paths) {
  OpenedAuthority opened;
  if (std::error_code ignored;
      fs::status(paths.key, ignored).type() == fs::file_type::not_found) {
    return UnusableFile("authority's key", paths.key,
                        "it does not exist; `berth certs FOLDER "
                        "--new-authority` makes an authority");
  }
  BERTH_ASSIGN_OR_RETURN(opened.own.key, ReadKey("authority's key", paths.key));
  opened.lock = FileDescriptor(open(paths.key.c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(opened.lock.get(), LOCK_EX) != 0)
    return UnusableFile("authority's key", paths.key, "it cannot be locked");
  BERTH_ASSIGN_OR_RETURN(opened.own.certificate,
                         ReadCertificate("authority", paths.certificate));
  BERTH_ASSIGN_OR_RETURN(std::vector<OwnedCrl> lists,
                         ReadRevocationLists(paths.revocations));
  // Starting a new list would let revoked certificates back in.
  if (lists.size() != 1 ||
      X509_CRL_verify(lists.front().get(), opened.own.key.get()) != 1 ||
      X509_check_private_key(opened.own.certificate.get(),
                             opened.own.key.get()) != 1) {
    ERR_clear_error();
    return UnusableFile("authority's key", paths.key,
                        "the ca.pem and crl.pem beside it must be its own, "
                        "and not combined with another authority's");
  }
  opened.revocations = std::move(lists.front());
  return opened;
}

// A host as subjectAltName's configuration spells it.
absl::StatusOr<std::string> AlternativeName(const std::string& host) {
  const Owned<ASN1_OCTET_STRING, ASN1_OCTET_STRING_free> address(
      a2i_IPADDRESS(host.c_str()));
  if (address != nullptr) return "IP:" + host;
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' ||
           c == '*';
  };
  if (!host.empty() && std::ranges::all_of(host, is_allowed))
    return "DNS:" + host;
  return absl::InvalidArgumentError(absl::StrFormat(
      "\"%s\" is not a host name or an IP address; leave out any port or "
      "brackets",
      absl::Utf8SafeCHexEscape(host)));
}

absl::StatusOr<CertificateRequest> RequestOf(const Applicant& applicant,
                                             absl::Duration lifetime) {
  BERTH_CHECK(!applicant.names.empty());
  const std::string& name = applicant.names.front();
  if (applicant.role != Applicant::Role::kNode) {
    return CertificateRequest{.common_name = name,
                              .unit = applicant.role == Applicant::Role::kClient
                                          ? kClientUnit
                                          : kOperatorUnit,
                              .purposes = "clientAuth",
                              .lifetime = lifetime};
  }
  std::vector<std::string> hosts;
  for (const std::string& host : applicant.names) {
    BERTH_ASSIGN_OR_RETURN(hosts.emplace_back(), AlternativeName(host));
  }
  return CertificateRequest{.common_name = name.substr(0, ub_common_name),
                            .unit = kNodeUnit,
                            .purposes = "serverAuth",
                            .hosts = absl::StrJoin(hosts, ","),
                            .lifetime = lifetime};
}

IssuedCertificate Summarize(X509* certificate) {
  const X509_NAME* const subject = X509_get_subject_name(certificate);
  return {FieldOf(subject, NID_organizationalUnitName),
          FieldOf(subject, NID_commonName), SerialOf(certificate)};
}

bool HasName(X509* certificate, const std::string& name) {
  const IssuedCertificate summary = Summarize(certificate);
  constexpr unsigned kExactHosts =
      X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_WILDCARDS;
  // To X509_check_host, a leading dot means every host of a domain.
  return summary.name == name || absl::EqualsIgnoreCase(summary.serial, name) ||
         (!name.starts_with('.') &&
          X509_check_host(certificate, name.c_str(), name.size(), kExactHosts,
                          nullptr) == 1) ||
         X509_check_ip_asc(certificate, name.c_str(), 0) == 1;
}

}  // namespace

absl::Status MakeAuthority(const std::string& authority,
                           absl::Duration lifetime) {
  BERTH_ASSIGN_OR_RETURN(const std::string name,
                         UniqueName(kAuthorityNamePrefix));
  BERTH_ASSIGN_OR_RETURN(
      const KeyAndCertificate own,
      MakeCertificate({.common_name = name, .lifetime = lifetime}, nullptr));
  const OwnedCrl list(X509_CRL_new());
  BERTH_RETURN_IF_ERROR(SignRevocationList(list.get(), own, {}));
  const AuthorityPaths paths(authority);
  return CreateFiles({{{paths.certificate, ToPem(own.certificate.get())},
                       {paths.key, ToPem(own.key.get()), 0600},
                       {paths.revocations, ToPem(list.get())}}});
}

absl::StatusOr<IssuedCertificate> Issue(const std::string& authority,
                                        const Applicant& applicant,
                                        const std::string& folder,
                                        absl::Duration lifetime) {
  BERTH_ASSIGN_OR_RETURN(const CertificateRequest request,
                         RequestOf(applicant, lifetime));
  const AuthorityPaths paths(authority);
  BERTH_ASSIGN_OR_RETURN(const OpenedAuthority opened, OpenAuthority(paths));
  BERTH_ASSIGN_OR_RETURN(const KeyAndCertificate made,
                         MakeCertificate(request, &opened.own));
  X509* const certificate = made.certificate.get();
  const ASN1_TIME* const end = X509_get0_notAfter(opened.own.certificate.get());
  if (ASN1_TIME_compare(X509_get0_notAfter(certificate), end) > 0) {
    int days = 0;
    int seconds = 0;
    ASN1_TIME_diff(&days, &seconds, nullptr, end);
    return absl::InvalidArgumentError(absl::StrFormat(
        "the certificate would outlast its authority, which has %d whole days "
        "left: ask for fewer, or make a new authority",
        std::max(days, 0)));
  }
  const Credentials files = Credentials::In(folder);
  // The authority's copy comes first, so no certificate is beyond revoking.
  BERTH_RETURN_IF_ERROR(CreateFiles(
      {{{paths.issued / (SerialOf(certificate) + ".pem"), ToPem(certificate)},
        {files.authority, ToPem(opened.own.certificate.get())},
        {files.certificate, ToPem(certificate)},
        {files.key, ToPem(made.key.get()), 0600},
        {files.revocations, ToPem(opened.revocations.get())}}}));
  return Summarize(certificate);
}

absl::StatusOr<std::vector<IssuedCertificate>> Revoke(
    const std::string& authority, const std::string& name) {
  const AuthorityPaths paths(authority);
  BERTH_ASSIGN_OR_RETURN(const OpenedAuthority opened, OpenAuthority(paths));
  std::vector<IssuedCertificate> named;
  std::vector<OwnedCertificate> kept;
  std::vector<X509*> to_add;
  std::error_code error;
  for (const auto& file : fs::directory_iterator(paths.issued, error)) {
    if (file.path().extension() != ".pem") continue;
    BERTH_ASSIGN_OR_RETURN(OwnedCertificate certificate,
                           ReadCertificate("issued certificate", file.path()));
    if (name.empty() || !HasName(certificate.get(), name)) continue;
    named.push_back(Summarize(certificate.get()));
    X509_REVOKED* entry = nullptr;
    if (X509_CRL_get0_by_cert(opened.revocations.get(), &entry,
                              certificate.get()) == 0)
      to_add.push_back(kept.emplace_back(std::move(certificate)).get());
  }
  if (named.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "no certificate in %s has the name, host or serial number \"%s\"",
        paths.issued.string(), absl::Utf8SafeCHexEscape(name)));
  }
  BERTH_RETURN_IF_ERROR(
      SignRevocationList(opened.revocations.get(), opened.own, to_add));
  // Replaced in one step, since a node may be reading the list.
  const std::string temporary = paths.revocations + ".new";
  fs::remove(temporary, error);
  BERTH_RETURN_IF_ERROR(
      CreateFiles({{{temporary, ToPem(opened.revocations.get())}}}));
  fs::rename(temporary, paths.revocations, error);
  if (error)
    return UnusableFile("revocation list", paths.revocations, error.message());
  std::ranges::sort(named, {}, &IssuedCertificate::serial);
  return named;
}

}  // namespace berth::cluster
