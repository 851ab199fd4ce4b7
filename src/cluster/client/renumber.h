#ifndef BERTH_CLUSTER_CLIENT_RENUMBER_H_
#define BERTH_CLUSTER_CLIENT_RENUMBER_H_

#include "absl/status/status.h"

namespace berth::cluster {

// Rewrites a node's status in the client's device numbers, by adding `first` to
// each N in "device N". Quoted text is a user's, and is left alone. A node's
// service words its errors in many places, and knows nothing of clients.
absl::Status RenumberDevices(const absl::Status& status, int first);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_RENUMBER_H_
