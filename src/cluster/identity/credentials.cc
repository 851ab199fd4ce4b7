#include "berth/cluster/credentials.h"

#include <filesystem>
#include <string>

#include "cluster/identity/certificates.h"
#include "cluster/identity/identity.h"
#include "core/status_macros.h"

namespace berth {

Credentials Credentials::In(const std::string& folder) {
  const std::filesystem::path path = folder;
  return {path / "ca.pem", path / "cert.pem", path / "key.pem",
          path / "crl.pem"};
}

absl::StatusOr<Credentials> MakeCredentials(const std::string& folder,
                                            absl::Duration lifetime) {
  using cluster::ToPem;
  if (folder.empty())
    return absl::InvalidArgumentError("the folder's name is empty");
  BERTH_ASSIGN_OR_RETURN(const std::string authority_name,
                         cluster::UniqueName(cluster::kAuthorityNamePrefix));
  BERTH_ASSIGN_OR_RETURN(const std::string member_name,
                         cluster::UniqueName(cluster::kSharedNamePrefix));
  BERTH_ASSIGN_OR_RETURN(
      const cluster::KeyAndCertificate authority,
      cluster::MakeCertificate(
          {.common_name = authority_name, .lifetime = lifetime}, nullptr));
  BERTH_ASSIGN_OR_RETURN(
      const cluster::KeyAndCertificate member,
      cluster::MakeCertificate({.common_name = member_name,
                                .purposes = "serverAuth,clientAuth",
                                .lifetime = lifetime},
                               &authority));
  Credentials paths = Credentials::In(folder);
  BERTH_RETURN_IF_ERROR(cluster::CreateFiles(
      {{{paths.authority, ToPem(authority.certificate.get())},
        {paths.certificate, ToPem(member.certificate.get())},
        {paths.key, ToPem(member.key.get()), 0600}}}));
  return paths;
}

}  // namespace berth
