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

// A client's nodes: it connects to them, seats them with the placer, and goes
// back to those that were lost. For the network thread only.
class Membership {
 public:
  struct Member {
    Address address = {};
    // Null unless it is seated, and then `absence` says why.
    std::shared_ptr<Link> link = nullptr;
    absl::Status absence = absl::UnavailableError("it has not answered yet");
    std::vector<DeviceProperties> devices = {};
    // It keeps its place, and so its devices' numbers, in case it joins again.
    bool has_left = false;
  };

  // `network` and `placer` must outlive it.
  Membership(Network& network, ClusterPlacer& placer, absl::Duration patience)
      : network_(network), placer_(placer), patience_(patience) {}

  // As the members of Cluster. Connect comes first.
  void Connect(const std::vector<Address>& addresses, Answer<void> answer);
  void Join(const Address& address, Answer<void> answer);
  void Leave(const Address& address, Answer<void> answer);

  // The calls below are only for a peer that it knows.
  bool Knows(PeerId peer) const { return node_of_.contains(peer); }
  void OnConnected(PeerId peer);
  // These two are false for a message that makes no sense.
  bool OnWelcome(PeerId peer, wire::Welcome welcome);
  bool OnReport(PeerId peer, wire::Report report);
  // Returns the session that this ends, if there was one.
  std::shared_ptr<const Link> OnLost(PeerId peer, const absl::Status& why);
  Instant Advance(Instant now);

  int size() const { return static_cast<int>(entries_.size()); }
  const Member& member(int node) const { return entries_[node]; }
  // Whether it knows the devices of every node that it has.
  bool HasSeenAll() const {
    return std::ranges::all_of(entries_, [](const Member& one) {
      return one.has_left || !one.devices.empty();
    });
  }

 private:
  struct Entry : Member {
    // 0 while there is no connection, nor an attempt at one.
    PeerId peer = 0;
    // From its Welcome until it is seated.
    std::vector<Reading> readings = {};
    int failures = 0;
    // When to dial, or to give up on a node that sends no Welcome.
    Instant due = internal::kNever;
    // Of a Join or a Leave that is under way.
    Answer<void> answer = nullptr;
    bool is_leaving = false;
  };

  std::optional<int> Find(const Address& address) const;
  void Dial(int node);
  void AddNode(int node);
  void SetAlarm(int node, absl::Duration delay);
  void FinishConnecting();

  Network& network_;
  ClusterPlacer& placer_;
  const absl::Duration patience_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<PeerId, int> node_of_;
  // When to look again at which node.
  std::multimap<Instant, int> alarms_;
  // While set, nodes are not seated, so that they can be in order.
  Answer<void> connected_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_MEMBERSHIP_H_
