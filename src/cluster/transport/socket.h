// Opens the TCP sockets that CAF then takes over. Its own connect cannot be
// given up, and its own listen does not say why it failed.

#ifndef BERTH_CLUSTER_TRANSPORT_SOCKET_H_
#define BERTH_CLUSTER_TRANSPORT_SOCKET_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "berth/sharing.h"
#include "cluster/transport/address.h"

namespace berth::cluster {

// Both block, give a socket that does not, and fail with Unavailable, or with
// ResourceExhausted for want of a descriptor.
absl::StatusOr<FileDescriptor> ListenOn(const Address& address);
absl::StatusOr<FileDescriptor> ConnectTo(
    const Address& address, absl::FunctionRef<bool()> should_give_up);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_SOCKET_H_
