// Sets OpenSSL up to check a peer's authority, purpose, host and revocation.

#ifndef BERTH_CLUSTER_IDENTITY_TLS_H_
#define BERTH_CLUSTER_IDENTITY_TLS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/cluster/credentials.h"
#include "cluster/identity/openssl.h"
#include "cluster/identity/revocation_watcher.h"

namespace berth::cluster {

enum class TlsSide : uint8_t { kClient, kNode };

// InvalidArgument, naming the file, unless the files are readable, the key
// matches the certificate, and a peer with the same authority and revocation
// list would accept the certificate for `side` today. ResourceExhausted if no
// file descriptor is left.
absl::Status CheckCredentials(const Credentials& credentials, TlsSide side);

// Reads the files anew, and prepares a handshake on `socket`. A client passes
// the `host` that it dialled. The handshake also refuses a peer that
// `revocations` revokes, so that must last until the handshake has ended. Fails
// as CheckCredentials does.
absl::StatusOr<OwnedSsl> PrepareTls(const Credentials& credentials,
                                    const RevocationWatcher& revocations,
                                    TlsSide side, int socket,
                                    const std::string& host);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_IDENTITY_TLS_H_
