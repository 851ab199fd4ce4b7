#ifndef BERTH_CLUSTER_NODE_H_
#define BERTH_CLUSTER_NODE_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/cluster/credentials.h"
#include "berth/options.h"
#include "berth/service.h"
#include "berth/when_all.h"

namespace berth {

// New fields are only added at the end.
struct NodeOptions {
  // Options for the Service that the node starts.
  Options service = {};
  // HOST, HOST:PORT or :PORT, with an IPv6 host in brackets. With no host the
  // node listens on the loopback address, and port 0 picks any free port.
  std::string address = "127.0.0.1:7411";
  Credentials credentials = {};
  // The node frees the buffers of a client that has sent nothing for this long.
  // Must be at least a second.
  absl::Duration lease = absl::Seconds(10);
  // Called with a log line when a client connects, disconnects, is refused, or
  // asks for a drain.
  // Calls come one at a time, on a dedicated thread, and must not shut the node
  // down. Events are dropped while the callback is far behind. The text can
  // hold any bytes that a client sent.
  std::function<void(const std::string&)> on_event = nullptr;
};

// Offers a machine's devices to Cluster clients, as `berth serve` does. It owns
// a Service, and the buffers of its clients. Thread-safe.
class ClusterNode {
 public:
  // Fails as Service::Start does; with InvalidArgument for a bad address, lease
  // or credentials, before anything listens; and with Unavailable if the node
  // cannot listen on the address.
  static absl::StatusOr<ClusterNode> Start(const NodeOptions& options);

  // A moved-from node may only be assigned to or destroyed.
  ClusterNode(ClusterNode&&) noexcept;
  ClusterNode& operator=(ClusterNode&&) noexcept;
  // Calls Shutdown().
  ~ClusterNode();

  // The HOST:PORT that the node listens on, with the actual port if 0 was
  // given.
  std::string address() const;

  // Lets the node's own process use or drain the devices. Clients are told
  // of a drain, as of one by an operator. The reference is valid as long as the
  // node.
  const Service& service() const;

  // Drains every device before a Shutdown, as Service::Drain does. Operators
  // can no longer resume them.
  JoinedList<void> Drain(absl::Duration timeout = absl::InfiniteDuration());

  // Closes every connection, frees the clients' buffers and shuts the service
  // down. Blocks until that is done. May be called more than once, and does
  // nothing in a forked child.
  void Shutdown();

 private:
  class Parts;

  explicit ClusterNode(std::shared_ptr<Parts> parts);

  std::shared_ptr<Parts> parts_;
};

}  // namespace berth

#endif  // BERTH_CLUSTER_NODE_H_
