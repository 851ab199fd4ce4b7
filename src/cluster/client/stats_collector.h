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

// Answers Cluster::Stats by asking every node at once. For the network thread
// only.
class StatsCollector {
 public:
  // All must outlive it.
  StatsCollector(Network& network, const Membership& membership,
                 const ClusterLedger& ledger)
      : network_(network), membership_(membership), ledger_(ledger) {}

  void Start(Instant deadline, Answer<std::vector<NodeStats>> answer);
  // False for a message that makes no sense.
  bool OnFigures(PeerId peer, const wire::Figures& figures);
  void OnLost(const Link& link);
  Instant Advance(Instant now);

 private:
  struct Inquiry {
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
  std::map<Id, Inquiry> inquiries_;
  std::set<std::pair<Instant, Id>> deadlines_;
  Id last_id_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_STATS_COLLECTOR_H_
