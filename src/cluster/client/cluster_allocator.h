#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_ALLOCATOR_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "cluster/client/cluster_placer.h"
#include "cluster/client/copy_scheduler.h"
#include "cluster/client/membership.h"
#include "cluster/client/remote_block.h"
#include "cluster/client/requests.h"
#include "cluster/transport/network.h"

namespace berth::cluster {

// Runs a client's allocations: sends each to the nodes that the placer picks,
// until the memory is granted or the placer gives up. Network thread only.
class ClusterAllocator final : public RemoteBlock::Owner {
 public:
  // The arguments must outlive this object.
  ClusterAllocator(Network& network, const Membership& membership,
                   ClusterPlacer& placer, CopyScheduler& copy_scheduler)
      : network_(network),
        membership_(membership),
        placer_(placer),
        copy_scheduler_(copy_scheduler) {}

  void Start(Ticket ticket, RemoteAllocationRequest request);
  void Cancel(Ticket ticket);
  // For shutdown: cancels allocations that wait for memory, now or later.
  void EndWaits();
  void Free(RemoteBlock::Buffer buffer) override;

  // Returns false if the reply is malformed.
  bool OnGranted(PeerId peer, const wire::Granted& granted);
  void OnLost(const NodeSession& session);
  Instant Advance(Instant now);

 private:
  struct Allocation : RemoteAllocationRequest {
    Ticket ticket = 0;
    uint64_t releases_at_start = 0;
    bool is_last_try = false;
    // Whether its wait has ended.
    bool has_timed_out = false;
    bool is_waiting = false;
    // Whether this client has refused it, with `failure`, and is only reporting
    // that to a node.
    bool is_refused = false;
    // The nodes whose metrics have counted its refusal.
    std::set<int> counted_by = {};
    // The current attempt's granted buffers, and the replies that it awaits.
    std::vector<internal::View> buffers = {};
    int pending_offers = 0;
    // When to stop waiting for the nodes' replies to the current attempt.
    Instant expiry = internal::kNever;
    // An error, such as cancellation, that rules out another attempt.
    absl::Status failure = {};
  };

  // The buffers that one allocation attempt requests from one node.
  struct NodeOffer {
    Allocation* allocation = nullptr;
    std::shared_ptr<const NodeSession> session = nullptr;
    // Indices into the allocation's `sizes` and `parts`, respectively.
    std::vector<size_t> members = {};
    std::vector<size_t> parts = {};
    // The device that the placer picked for each of `parts`.
    std::vector<int> devices = {};
    // For each of `members`, its bytes as counted against requests it overtook.
    std::vector<internal::Charge> charges = {};
    // Whether the node may use any suitable device, and not only `devices`.
    bool node_chooses = false;
  };

  void Place(Allocation& allocation, Instant now);
  void Act(Allocation& allocation, ClusterPlacer::Decision decision,
           internal::Instant now);
  void Offer(Allocation& allocation, const ClusterPlacer::Decision& decision,
             Instant now);
  void Send(NodeOffer offer, bool is_booked);
  // The devices that a node may choose among, in the node's own numbering.
  std::vector<int32_t> AllowedDevices(const NodeOffer& offer) const;
  void OnOfferEnded(Allocation& allocation);
  // Fails the request with DeadlineExceeded while node replies are pending. The
  // Allocation stays, with a null `answer`, to free what those replies grant.
  void Expire(Allocation& allocation);
  void Refuse(Allocation& allocation, absl::Status why, Instant now);
  // Fails the request. If it found no room and no node was asked, first tells a
  // node, which counts the refusal and says who holds its memory.
  void ReportRefusal(Allocation& allocation, absl::Status why, Instant now);
  // An earlier copy that keeps a dropped buffer alive on a device that
  // `allocation` could use.
  std::optional<Ticket> FindCopyOfDroppedBuffer(
      const Allocation& allocation) const;
  void RetryAfterDroppedBuffers(Ticket ticket);
  // Retries the allocation, unless cancelled, once the frees already posted
  // run.
  void Retry(Ticket ticket);
  void Finish(Allocation& allocation,
              absl::StatusOr<std::vector<internal::View>> result);
  void PlaceWaitersAgain();
  // A counter that rises whenever this client may have freed memory.
  uint64_t releases() const { return frees_ + copy_scheduler_.ended(); }

  Network& network_;
  const Membership& membership_;
  ClusterPlacer& placer_;
  CopyScheduler& copy_scheduler_;
  std::map<Ticket, Allocation> allocations_;
  absl::flat_hash_map<Id, NodeOffer> offers_;
  std::set<std::pair<Instant, Ticket>> expiries_;
  Id next_id_ = 1;
  uint64_t frees_ = 0;
  bool waits_ended_ = false;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_ALLOCATOR_H_
