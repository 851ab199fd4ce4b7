// Opens the TCP sockets that CAF then takes over. Its own connect cannot be
// given up, and its own listen does not say why it failed.

#ifndef BERTH_CLUSTER_TRANSPORT_SOCKET_H_
#define BERTH_CLUSTER_TRANSPORT_SOCKET_H_

#include <unistd.h>

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cluster/transport/address.h"

namespace berth::cluster {

// Owns a file descriptor.
class Socket {
 public:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(other.Release()) {}
  Socket& operator=(Socket other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int get() const { return descriptor_; }
  int Release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

// Both block, give a socket that does not, and fail with Unavailable, or with
// ResourceExhausted for want of a descriptor.
absl::StatusOr<Socket> ListenOn(const Address& address);
absl::StatusOr<Socket> ConnectTo(const Address& address,
                                 absl::FunctionRef<bool()> should_give_up);

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_SOCKET_H_
