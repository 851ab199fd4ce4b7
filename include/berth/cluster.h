// Allocates and copies memory on the devices of several machines. Link
// berth::cluster. New fields are only added at the end of these structs.

#ifndef BERTH_CLUSTER_H_
#define BERTH_CLUSTER_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/berth.h"
#include "berth/cluster/credentials.h"
#include "berth/cluster/holder.h"
#include "berth/cluster/node.h"
#include "berth/cluster/remote_ref.h"

namespace berth {

namespace cluster {
class ClusterFrontend;
}  // namespace cluster

namespace internal {
template <typename H, typename T>
concept HostSourceOf =
    HostMemoryHandle<H> && std::same_as<typename H::value_type, T>;
template <typename H, typename T>
concept HostDestinationOf = HostSourceOf<H, std::remove_const_t<T>> &&
    !std::is_const_v<typename H::element_type>;
}  // namespace internal

// Tells a client to move its buffers off some devices of one node.
struct DrainNotice {
  // As HOST:PORT.
  std::string address = {};
  // The node's devices that are draining, by RemoteDevice::index.
  std::vector<int> devices = {};
};

struct ClusterOptions {
  // The nodes' addresses, each in the format of NodeOptions::address.
  std::vector<std::string> addresses = {};
  Credentials credentials = {};

  // `policy`, `custom_policy` and `policy_seed` mean the same as in
  // berth::Options. The policy runs on the client's network thread, so it must
  // be quick.
  std::string policy = "balanced";
  std::shared_ptr<Policy> custom_policy = nullptr;
  uint64_t policy_seed = 1;

  // A node that sends nothing for this long counts as lost. At least a second.
  absl::Duration node_timeout = absl::Seconds(10);

  // Limits on unanswered requests, beyond which new ones are refused.
  // `max_waiting_requests` counts allocations that may wait for memory
  // (AllocateOptions::wait), and `max_queued_requests` counts all other
  // requests.
  size_t max_queued_requests = 65536;
  size_t max_waiting_requests = 65536;

  // Called when devices start to drain, so that the application can Migrate or
  // drop its buffers there before the node stops. The call is repeated about
  // every second while this client has a buffer on them. Calls come one at a
  // time, on a dedicated thread, and may use the cluster and block.
  std::function<void(const DrainNotice&)> on_drain = nullptr;
};

// Whether the members of a group may be on different machines. Locality matters
// only with Spread::kDistinctGpus, because the other Spread values always use
// one node.
enum class Locality : uint8_t { kAnyNodes, kOneNode };

struct RemoteDevice {
  // The client's own number for the device. Numbers count from 0, in the order
  // of `addresses` and then of later connections. A node that reconnects with
  // as many devices as before keeps its numbers.
  int index = 0;
  DeviceProperties properties = {};
  // `load` and `memory` include what all clients use, not only this client.
  DeviceLoad load = {};
  MemoryStats memory = {};
};

struct NodeStats {
  // As HOST:PORT.
  std::string address = {};
  // If not OK, why the node gave no statistics. The fields below are then
  // empty.
  absl::Status status = {};
  // The clients connected to the node, this one included.
  uint64_t clients = 0;
  std::vector<RemoteDevice> devices = {};
  // Who holds the devices' memory, largest first. An operator sees every
  // client's, and a client only its tenant's. Rows after the first 1,024 are
  // added up under the label "(others)". If that makes over 1,024 sums, the
  // smallest are likewise added up over clients, and then over tenants.
  std::vector<Holder> holders = {};
};

// A client that allocates buffers on the devices of several nodes (machines
// that run a ClusterNode). Any number of clients may share a node. A Cluster
// owns its connections and threads. Its buffers are leased: a node frees them
// when the client disconnects or stops responding. Thread-safe.
//
// Requests return at once, unless `wait_for_room` is set, and each is answered
// exactly once, with the same statuses as a Service gives, including in a
// forked child. When a node is lost, requests on its buffers give DataLoss,
// allocations go to the other nodes, and the client keeps trying to reconnect
// to the lost node.
class Cluster {
 public:
  // Blocks until every node has answered or failed. Returns Unavailable if
  // every node is down; it is not an error if only some are. InvalidArgument
  // for bad options or credentials, before anything connects; Unauthenticated
  // if either side rejects the other's certificate; FailedPrecondition if a
  // node speaks another version of the protocol; AlreadyExists for one node
  // named twice; ResourceExhausted at the process's limit on threads or
  // descriptors.
  static absl::StatusOr<Cluster> Connect(const ClusterOptions& options);

  // Requests to a moved-from cluster give FailedPrecondition.
  Cluster(Cluster&&) noexcept = default;
  Cluster& operator=(Cluster&& other) noexcept;
  // Calls Shutdown().
  ~Cluster();

  // Like Service::Allocate, but the memory is always zeroed. `options.devices`
  // holds RemoteDevice indices, and devices with an index of
  // DeviceSet::kCapacity or more are used only if that set is left at its
  // default. Unavailable if only lost nodes could serve the request.
  // `options.wait` also limits the wait for a node's reply, but not to less
  // than 250 ms. Unless the client's certificate is a shared one, its name is
  // the tenant, and any other `options.tenant` gives PermissionDenied.
  template <typename T>
  Future<RemoteRef<T>> Allocate(size_t count,
                                AllocateOptions options = {}) const {
    return Future<RemoteRef<T>>(
        AllocateBytes(internal::Elements::Of<T>(count), options));
  }

  // Allocates a buffer for each of `counts`, in that order: all of them or
  // none.
  template <typename T>
  Future<std::vector<RemoteRef<T>>> AllocateGroup(
      std::span<const size_t> counts, Spread spread,
      Locality locality = Locality::kAnyNodes,
      AllocateOptions options = {}) const {
    return Future<std::vector<RemoteRef<T>>>(AllocateGroupBytes(
        counts, internal::Elements::Of<T>(1), spread, locality, options));
  }

  // Uploads, downloads, or copies between any two devices. Data between two
  // nodes passes through this client. The request keeps both handles alive.
  // Copies that share remote or host bytes run in the order of the calls,
  // unless all of those copies only read the shared bytes. Host memory is not
  // touched after the reply. A failed copy leaves its destination unspecified.
  // Setting `options.after` gives Unimplemented.
  template <typename T, internal::HostSourceOf<T> From>
  Future<void> Copy(const RemoteRef<T>& to, const From& from,
                    CopyOptions options = {}) const {
    return CopyBytes(to.view_, ViewOf(from), sizeof(T), options);
  }
  template <typename T, internal::HostDestinationOf<T> To>
  Future<void> Copy(const To& to, const RemoteRef<T>& from,
                    CopyOptions options = {}) const {
    return CopyBytes(ViewOf(to), from.view_, sizeof(T), options);
  }
  template <typename T>
  Future<void> Copy(const RemoteRef<std::remove_const_t<T>>& to,
                    const RemoteRef<T>& from, CopyOptions options = {}) const {
    return CopyBytes(to.view_, from.view_, sizeof(T), options);
  }

  // Copies `buffer` to a new buffer on another device, of any node. The copy
  // includes the writes requested before this call, and later copies from or to
  // `buffer` wait for it. Handles on the old buffer stay valid, so drop them to
  // free it. The new buffer inherits options, and may exceed a quota within one
  // node, as with Service::Migrate. Fails as Allocate and Copy do.
  template <typename T>
  Future<RemoteRef<T>> Migrate(const RemoteRef<T>& buffer,
                               AllocateOptions options = {}) const {
    return Future<RemoteRef<T>>(
        MigrateBytes(buffer.view_, alignof(T), options));
  }

  // Like Service::Drain and Service::Resume, for all the devices of the node at
  // `address`, or for the one with a RemoteDevice::index. The node tells its
  // clients of a drain, which lasts until Resume or a restart, even if this
  // client leaves or cancels. PermissionDenied unless this is an operator,
  // NotFound for an unknown node or device, and Unavailable if the node is
  // down.
  Future<void> Drain(const std::string& address,
                     absl::Duration timeout = absl::InfiniteDuration()) const;
  Future<void> Drain(int device,
                     absl::Duration timeout = absl::InfiniteDuration()) const;
  Future<void> Resume(const std::string& address) const;
  Future<void> Resume(int device) const;

  // Asks each node for its statistics, and lists them in the order that the
  // nodes were added. A node that does not reply within `timeout` is listed
  // with the status DeadlineExceeded.
  Future<std::vector<NodeStats>> Stats(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // Connects to another node and adds it to the cluster. Fails with the same
  // statuses as Connect, and then the node is not added.
  Future<void> Join(const std::string& address) const;
  // Stops using a node, which frees this client's buffers there; requests on
  // those buffers then give DataLoss. NotFound if `address` is not one of the
  // nodes.
  Future<void> Leave(const std::string& address) const;

  // Refuses new requests, cancels those that wait for memory or a drain,
  // finishes the rest and their callbacks, and disconnects, which frees every
  // buffer. Shutdown may be called more than once. Called from a callback, it
  // returns without waiting.
  void Shutdown();

 private:
  explicit Cluster(std::shared_ptr<cluster::ClusterFrontend> frontend)
      : frontend_(std::move(frontend)) {}

  internal::StatePtr<internal::View> AllocateBytes(
      internal::Elements elements, const AllocateOptions& options) const;
  internal::StatePtr<std::vector<internal::View>> AllocateGroupBytes(
      std::span<const size_t> counts, internal::Elements element, Spread spread,
      Locality locality, const AllocateOptions& options) const;
  internal::StatePtr<internal::View> MigrateBytes(
      const internal::View& buffer, size_t alignment,
      const AllocateOptions& options) const;
  Future<void> CopyBytes(const internal::View& to, const internal::View& from,
                         size_t element_bytes,
                         const CopyOptions& options) const;

  std::shared_ptr<cluster::ClusterFrontend> frontend_;
};

}  // namespace berth

#endif  // BERTH_CLUSTER_H_
