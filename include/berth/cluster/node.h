#ifndef BERTH_CLUSTER_NODE_NODE_H_
#define BERTH_CLUSTER_NODE_NODE_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/cluster/credentials.h"
#include "berth/options.h"
#include "berth/service.h"

namespace berth {

// It grows only at the end.
struct NodeOptions {
  // For the service that the node starts.
  Options service = {};
  // HOST, HOST:PORT or :PORT, with an IPv6 host in brackets. Without a host it
  // is loopback, and port 0 takes any free one.
  std::string address = "127.0.0.1:7411";
  Credentials credentials = {};
  // A client that is silent for this long loses its buffers. At least a second.
  absl::Duration lease = absl::Seconds(10);
  // Told of clients that come, go and are refused. Calls come one at a time, on
  // a thread of their own, and must not shut the node down. Events are dropped
  // while it is far behind. The text can hold any bytes that a client sent.
  std::function<void(const std::string&)> on_event = nullptr;
};

// Offers a machine's devices to Cluster clients, as `berth serve` does. It owns
// a Service, and the buffers of its clients. Thread-safe.
class ClusterNode {
 public:
  // Fails as Service::Start does; with InvalidArgument for a bad address, lease
  // or credentials, before anything listens; and with Unavailable if it cannot
  // listen there.
  static absl::StatusOr<ClusterNode> Start(const NodeOptions& options);

  // A moved-from node may only be assigned to or destroyed.
  ClusterNode(ClusterNode&&) noexcept;
  ClusterNode& operator=(ClusterNode&&) noexcept;
  // Calls Shutdown().
  ~ClusterNode();

  // Where it listens, with the port that it took.
  std::string address() const;

  // The node's process may use the devices too, or drain one. Clients see the
  // effect within about a second. Good for as long as the node.
  const Service& service() const;

  // Closes every connection, frees the clients' buffers and shuts the service
  // down. It blocks, and may be called again. In a forked child it does
  // nothing.
  void Shutdown();

 private:
  class Parts;

  explicit ClusterNode(std::shared_ptr<Parts> parts);

  std::shared_ptr<Parts> parts_;
};

}  // namespace berth

#endif  // BERTH_CLUSTER_NODE_NODE_H_
