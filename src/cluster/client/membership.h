#ifndef BERTH_CLUSTER_CLIENT_MEMBERSHIP_H_
#define BERTH_CLUSTER_CLIENT_MEMBERSHIP_H_

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "cluster/client/cluster_placer.h"
#include "cluster/client/remote_block.h"
#include "cluster/client/requests.h"
#include "cluster/transport/address.h"
#include "cluster/transport/network.h"

namespace berth::cluster {

// Tracks a client's nodes: connects to them, adds them to the placer, and
// reconnects to those that are lost. For the network thread only.
class Membership {
 public:
  struct Member {
    HostPort address = {};
    // Null while the node is not in use, in which case `absence` says why.
    std::shared_ptr<NodeSession> session = nullptr;
    absl::Status absence = absl::UnavailableError("it has not answered yet");
    std::vector<DeviceProperties> devices = {};
    // A node that the client has left keeps its entry, and so its device
    // numbers, in case it joins again.
    bool has_left = false;
  };

  // `network` and `placer` must outlive this object.
  Membership(Network& network, ClusterPlacer& placer,
             absl::Duration silence_timeout)
      : network_(network), placer_(placer), silence_timeout_(silence_timeout) {}

  // These implement the Cluster methods of the same names. Call Connect first.
  void Connect(const std::vector<HostPort>& addresses, Answer<void> answer);
  void Join(const HostPort& address, Answer<void> answer);
  void Leave(const HostPort& address, Answer<void> answer);

  // Whether `peer` is a connection to a node. The On* handlers require that.
  bool Knows(PeerId peer) const { return node_of_.contains(peer); }
  void OnConnected(PeerId peer);
  // OnWelcome and OnReport return false for a malformed or unexpected message.
  bool OnWelcome(PeerId peer, wire::Welcome welcome);
  bool OnReport(PeerId peer, wire::LoadReport report);
  // Returns the session that the lost connection carried, or null.
  std::shared_ptr<const NodeSession> OnLost(PeerId peer,
                                            const absl::Status& why);
  Instant Advance(Instant now);

  std::optional<int> Find(const HostPort& address) const;
  int NodeOf(PeerId peer) const { return node_of_.at(peer); }
  int size() const { return static_cast<int>(entries_.size()); }
  const Member& member(int node) const { return entries_[node]; }
  // Whether every current node has reported its devices at least once.
  bool HasSeenAll() const {
    return std::ranges::all_of(entries_, [](const Member& one) {
      return one.has_left || !one.devices.empty();
    });
  }

 private:
  struct Entry : Member {
    // The connection to the node, or 0 if none is open or being opened.
    PeerId peer = 0;
    // The node's latest loads, held from its Welcome until AddNode.
    std::vector<ReportedLoad> readings = {};
    int failures = 0;
    // When to reconnect, or to give up on a node that sends no Welcome.
    Instant due = internal::kNever;
    // Completes a pending Join or Leave.
    Answer<void> answer = nullptr;
    bool is_leaving = false;
  };

  void Dial(int node);
  void AddNode(int node);
  void SetAlarm(int node, absl::Duration delay);
  void FinishConnecting();

  Network& network_;
  ClusterPlacer& placer_;
  const absl::Duration silence_timeout_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<PeerId, int> node_of_;
  // Nodes by `due` time. Stale entries are skipped when they fire.
  std::multimap<Instant, int> alarms_;
  // Completes Connect. While this callback is set, AddNode is deferred, so that
  // devices are numbered in the order of the addresses.
  Answer<void> connected_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_MEMBERSHIP_H_
