#ifndef BERTH_CLUSTER_CLIENT_STATS_COLLECTOR_H_
#define BERTH_CLUSTER_CLIENT_STATS_COLLECTOR_H_

#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "berth/cluster.h"
#include "cluster/client/cluster_ledger.h"
#include "cluster/client/membership.h"
#include "cluster/client/requests.h"
#include "cluster/transport/network.h"

namespace berth::cluster {

// Answers Cluster::Stats by asking all nodes at once. Network thread only.
class StatsCollector {
 public:
  // The arguments must outlive this object.
  StatsCollector(Network& network, const Membership& membership,
                 const ClusterLedger& ledger)
      : network_(network), membership_(membership), ledger_(ledger) {}

  void Start(Instant deadline, Answer<std::vector<NodeStats>> answer);
  // Returns false if the reply is malformed.
  bool OnStatsReply(PeerId peer, const wire::StatsReply& reply);
  void OnLost(const NodeSession& session);
  Instant Advance(Instant now);

 private:
  struct PendingStats {
    struct Awaited {
      int node;
      size_t row;
    };

    Instant deadline;
    Answer<std::vector<NodeStats>> answer;
    std::vector<NodeStats> rows = {};
    absl::flat_hash_map<PeerId, Awaited> awaited = {};
  };

  void FinishIfComplete(Id id);

  Network& network_;
  const Membership& membership_;
  const ClusterLedger& ledger_;
  std::map<Id, PendingStats> pending_;
  std::set<std::pair<Instant, Id>> deadlines_;
  Id last_id_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_STATS_COLLECTOR_H_
