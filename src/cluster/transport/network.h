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
#include "cluster/transport/address.h"
#include "cluster/transport/protocol.h"
#include "cluster/transport/task_queue.h"
#include "core/clock.h"

namespace berth::cluster {

using internal::Instant;

// How often each side shows that it is alive, and looks whether the other is.
// It is not a setting, so no two sides can disagree about it.
inline constexpr std::chrono::milliseconds kHeartbeat(250);

// One connection. No number is used twice, and none is 0.
using PeerId = uint64_t;

// What a node or a client does. Every call is on the network thread.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // A Dial has succeeded.
  virtual void OnConnected(PeerId /*peer*/) {}
  // Messages from one peer come in the order sent.
  virtual void OnMessage(PeerId peer, Message message) = 0;
  // The last call about a peer, also for a Dial that fails.
  virtual void OnLost(PeerId peer, const absl::Status& why) = 0;
  // Someone connected, and did not get as far as being a peer.
  virtual void OnRefused(const absl::Status& /*why*/) {}
  // Called after each of the above and after posted tasks. Returns when to call
  // it again at the latest.
  virtual Instant Advance(Instant now) = 0;
};

// Carries messages between endpoints, as CAF messages over mutual TLS. It owns
// an actor system whose actors all run on CAF's network thread, so a message
// crosses no other.
class Network {
 public:
  struct Setup {
    Credentials credentials = {};
    // A peer that is silent for this long is lost.
    absl::Duration patience = absl::Seconds(10);
    uint32_t version = kProtocolVersion;
  };

  // InvalidArgument for bad credentials or patience, which `patience_name`
  // names in the text.
  static absl::StatusOr<std::unique_ptr<Network>> Create(
      const Setup& setup, absl::string_view patience_name);

  // Calls Stop().
  virtual ~Network() = default;

  // These are for the owner, and not for the network thread. Start comes once,
  // and `endpoint` must last until Stop, which closes all connections.
  // ResourceExhausted if the process is at one of its limits.
  virtual absl::Status Start(Endpoint& endpoint) = 0;
  // At most once. Returns the address with the port that it took.
  virtual absl::StatusOr<Address> Listen(const Address& address) = 0;
  virtual void Stop() = 0;

  // Any thread may post, between Start and Stop.
  virtual const std::shared_ptr<TaskQueue>& tasks() const = 0;

  // These are for the network thread. None calls the endpoint before it
  // returns.
  virtual PeerId Dial(const Address& address) = 0;
  // To a peer that is lost, it does nothing.
  virtual void Send(PeerId peer, Message message) = 0;
  // Ends the connection. OnLost follows, with `why`.
  virtual void Drop(PeerId peer, absl::Status why) = 0;
  // Where a peer that has connected is, as HOST:PORT.
  virtual std::string NameOf(PeerId peer) const = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_NETWORK_H_
