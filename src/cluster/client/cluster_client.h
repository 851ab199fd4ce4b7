#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_CLIENT_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_CLIENT_H_

#include <memory>

#include "absl/time/time.h"
#include "berth/policy.h"
#include "cluster/client/cluster_allocator.h"
#include "cluster/client/cluster_placer.h"
#include "cluster/client/copy_scheduler.h"
#include "cluster/client/drain_notifier.h"
#include "cluster/client/drain_requests.h"
#include "cluster/client/membership.h"
#include "cluster/client/stats_collector.h"
#include "cluster/transport/network.h"
#include "core/worker_pool.h"

namespace berth::cluster {

// A client's side of the protocol. It owns the client's components, and routes
// each message from a node to one of them. For the network thread only.
class ClusterClient final : public NetworkHandler {
 public:
  // The first three arguments must outlive this object.
  ClusterClient(Network& network, internal::TaskRunner& releaser,
                DrainNotifier& drain_notifier, std::shared_ptr<Policy> policy,
                absl::Duration silence_timeout);

  Membership& membership() { return membership_; }
  CopyScheduler& copy_scheduler() { return copy_scheduler_; }
  ClusterAllocator& allocator() { return allocator_; }
  StatsCollector& stats_collector() { return stats_collector_; }
  DrainRequests& drain_requests() { return drain_requests_; }

  // Allocates as `request` says, and copies `source` there, under one ticket.
  void Migrate(Ticket ticket, internal::View source,
               RemoteAllocationRequest request, Answer<internal::View> answer);

  void OnConnected(PeerId peer) override { membership_.OnConnected(peer); }
  void OnMessage(PeerId peer, Message message) override;
  void OnLost(PeerId peer, const absl::Status& why) override;
  Instant Advance(Instant now) override;

 private:
  bool Deliver(PeerId peer, Message& message);

  Network& network_;
  DrainNotifier& drain_notifier_;
  ClusterPlacer placer_;
  Membership membership_;
  CopyScheduler copy_scheduler_;
  ClusterAllocator allocator_;
  StatsCollector stats_collector_;
  DrainRequests drain_requests_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_CLIENT_H_
