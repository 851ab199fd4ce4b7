// Opens the TCP sockets that CAF then takes over. CAF's own connect cannot be
// interrupted, and its listen does not say why it failed.

#ifndef BERTH_CLUSTER_TRANSPORT_SOCKET_H_
#define BERTH_CLUSTER_TRANSPORT_SOCKET_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "berth/sharing.h"
#include "cluster/transport/address.h"

namespace berth::cluster {

// Both calls block, and return a non-blocking socket. They fail with
// Unavailable, or with ResourceExhausted if no file descriptor is left.
absl::StatusOr<FileDescriptor> ListenOn(const HostPort& address);
absl::StatusOr<FileDescriptor> ConnectTo(
    const HostPort& address, absl::FunctionRef<bool()> should_give_up);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_SOCKET_H_
