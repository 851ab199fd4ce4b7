// `berth certs` and `berth revoke`.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "core/status_macros.h"

namespace berth::cli {

absl::Status Run(const CertsCommand& command) {
  const uint64_t days =
      command.days.value_or(command.new_authority ? 3650 : 365);
  const absl::Duration lifetime = days * absl::Hours(24);
  const Credentials files = Credentials::In(command.folder);
  if (command.new_authority) {
    BERTH_RETURN_IF_ERROR(cluster::MakeAuthority(command.folder, lifetime));
    PrintMessage(
        absl::StrFormat("valid for %d days; the folder has the authority's "
                        "key, so give it to no node or client",
                        days));
    return PrintResult(Printable(files.authority) + "\n");
  }
  if (command.applicant) {
    BERTH_ASSIGN_OR_RETURN(const cluster::IssuedCertificate issued,
                           cluster::Issue(command.authority, *command.applicant,
                                          command.folder, lifetime));
    PrintMessage(
        absl::StrFormat("valid for %d days, with the serial number %s; give "
                        "the folder to %s alone",
                        days, issued.serial, issued.name));
  } else {
    BERTH_RETURN_IF_ERROR(MakeCredentials(command.folder, lifetime).status());
    PrintMessage(absl::StrFormat(
        "valid for %d days; give the folder to each node and client, and to "
        "nobody else. For a certificate each, see `berth certs --help`",
        days));
  }
  return PrintResult(absl::StrCat(
      Printable(files.authority), "\n", Printable(files.certificate), "\n",
      Printable(files.key), "\n",
      command.applicant ? Printable(files.revocations) + "\n" : ""));
}

absl::Status Run(const RevokeCommand& command) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<cluster::IssuedCertificate> revoked,
                         cluster::Revoke(command.authority, command.name));
  std::string lines;
  for (const auto& [unit, name, serial] : revoked) {
    absl::StrAppendFormat(&lines, "revoked %s %s, serial number %s\n",
                          Printable(unit), Printable(name), serial);
  }
  PrintMessage(
      absl::StrFormat("copy %s into each node's folder, and each client's if a "
                      "node was revoked; while another authority is in use, "
                      "keep its list in the file too",
                      Credentials::In(command.authority).revocations));
  return PrintResult(lines);
}

}  // namespace berth::cli
