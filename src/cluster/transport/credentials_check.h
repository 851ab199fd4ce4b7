#ifndef BERTH_CLUSTER_TRANSPORT_CREDENTIALS_CHECK_H_
#define BERTH_CLUSTER_TRANSPORT_CREDENTIALS_CHECK_H_

#include "absl/status/status.h"
#include "berth/cluster/credentials.h"

namespace berth::cluster {

// InvalidArgument, naming the file, unless all three can be read, the key is
// the certificate's, and the authority vouches for the certificate today. CAF
// checks none of that, and without files it would authenticate nobody.
// ResourceExhausted if there is no descriptor to read them with.
absl::Status CheckCredentials(const Credentials& credentials);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_CREDENTIALS_CHECK_H_
