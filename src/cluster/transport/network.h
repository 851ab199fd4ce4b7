#ifndef BERTH_CLUSTER_TRANSPORT_NETWORK_H_
#define BERTH_CLUSTER_TRANSPORT_NETWORK_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/cluster/credentials.h"
#include "cluster/identity/identity.h"
#include "cluster/identity/tls.h"
#include "cluster/transport/address.h"
#include "cluster/transport/protocol.h"
#include "cluster/transport/task_queue.h"
#include "core/clock.h"

namespace berth::cluster {

using internal::Instant;

// How often each side sends a heartbeat, and checks for silent peers. It is not
// a setting, so the two sides cannot disagree about it.
inline constexpr std::chrono::milliseconds kHeartbeat(250);

// Identifies one connection. Ids are never reused, and never 0.
using PeerId = uint64_t;

// Receives a Network's events for a node or a client, on the network thread.
class NetworkHandler {
 public:
  virtual ~NetworkHandler() = default;

  // Called when a connection that Network::Dial started is established.
  virtual void OnConnected(PeerId /*peer*/) {}
  // Messages from one peer come in the order sent.
  virtual void OnMessage(PeerId peer, Message message) = 0;
  // The last call about a peer: its connection ended, or Network::Dial failed.
  virtual void OnLost(PeerId peer, const absl::Status& why) = 0;
  // An incoming connection was rejected, as for a bad certificate or message.
  virtual void OnRefused(const absl::Status& /*why*/) {}
  // A new or changed revocation list is in force, along with any earlier
  // revocations that it lacks.
  virtual void OnRevocationListRead(bool /*lacks_earlier_entries*/) {}
  // Does any work that is due. Called after each handler above, and after
  // posted tasks. Returns the latest time at which to call Advance again.
  virtual Instant Advance(Instant now) = 0;
};

// Carries messages between clients and nodes, as CAF messages over mutual TLS.
// It owns an actor system whose actors all run on one network thread, so a
// message needs no hand-over between threads.
class Network {
 public:
  struct Setup {
    Credentials credentials = {};
    // A peer that is silent for this long is lost.
    absl::Duration silence_timeout = absl::Seconds(10);
    TlsSide side = TlsSide::kClient;
    uint32_t version = kProtocolVersion;
  };

  // InvalidArgument for bad credentials or a `silence_timeout` out of range,
  // which the error message calls `timeout_name`.
  static absl::StatusOr<std::unique_ptr<Network>> Create(
      const Setup& setup, absl::string_view timeout_name);

  // Calls Stop().
  virtual ~Network() = default;

  // Do not call Start, Listen or Stop on the network thread. Call Start once.
  // `handler` must live until Stop, which closes all connections. Start gives
  // ResourceExhausted if the process is out of threads or descriptors.
  virtual absl::Status Start(NetworkHandler& handler) = 0;
  // Call Listen at most once. Returns the address with the port actually bound.
  virtual absl::StatusOr<HostPort> Listen(const HostPort& address) = 0;
  virtual void Stop() = 0;

  // The network thread's queue. Any thread may post, between Start and Stop.
  virtual const std::shared_ptr<TaskQueue>& tasks() const = 0;

  // Methods below are network thread only, and never call the handler inline.
  virtual PeerId Dial(const HostPort& address) = 0;
  // Does nothing if the peer is lost.
  virtual void Send(PeerId peer, Message message) = 0;
  // Ends the connection. OnLost follows, with `why`.
  virtual void Drop(PeerId peer, absl::Status why) = 0;
  // The HOST:PORT of a connected peer.
  virtual std::string NameOf(PeerId peer) const = 0;
  // Who a node's connected peer is, by its certificate.
  virtual ClientIdentity IdentityOf(PeerId peer) const = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_NETWORK_H_
