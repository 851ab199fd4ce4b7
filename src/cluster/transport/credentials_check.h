#ifndef BERTH_CLUSTER_TRANSPORT_CREDENTIALS_CHECK_H_
#define BERTH_CLUSTER_TRANSPORT_CREDENTIALS_CHECK_H_

#include "absl/status/status.h"
#include "berth/cluster/credentials.h"

namespace berth::cluster {

// InvalidArgument, naming the file, unless all three files are readable, the
// key matches the certificate, and the certificate verifies against the CA
// today. CAF checks none of that, and without files it would authenticate
// nobody. ResourceExhausted if no file descriptor is left.
absl::Status CheckCredentials(const Credentials& credentials);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_CREDENTIALS_CHECK_H_
