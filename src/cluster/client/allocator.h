#ifndef BERTH_CLUSTER_CLIENT_ALLOCATOR_H_
#define BERTH_CLUSTER_CLIENT_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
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

// Takes a client's allocations to the nodes that the placer picks, until they
// are granted or it gives up. For the network thread only.
class Allocator final : public RemoteBlock::Owner {
 public:
  // All must outlive it.
  Allocator(Network& network, const Membership& membership,
            ClusterPlacer& placer, CopyScheduler& copy_scheduler)
      : network_(network),
        membership_(membership),
        placer_(placer),
        copy_scheduler_(copy_scheduler) {}

  void Start(Ticket ticket, AllocationOrder order);
  void Cancel(Ticket ticket);
  // Cancels those that wait for memory, now or later.
  void EndWaits();
  void Free(RemoteBlock::Buffer buffer) override;

  // False for a message that makes no sense.
  bool OnGranted(PeerId peer, const wire::Granted& granted);
  void OnLost(const Link& link);
  Instant Advance(Instant now);

 private:
  struct Allocation : AllocationOrder {
    Ticket ticket = 0;
    uint64_t releases_at_start = 0;
    bool is_last_try = false;
    bool is_waiting = false;
    // The attempt that is under way.
    std::vector<internal::View> buffers = {};
    int shares_out = 0;
    // What ends it whatever other nodes might say.
    absl::Status failure = {};
  };

  // One node's share of an attempt.
  struct Share {
    Allocation* allocation = nullptr;
    std::shared_ptr<const Link> link = nullptr;
    // Positions in the allocation's `sizes`, and in its claim's `parts`.
    std::vector<size_t> members = {};
    std::vector<size_t> parts = {};
    // For each of those parts.
    std::vector<int> devices = {};
    // For each member, from ClusterPlacer::Count.
    std::vector<internal::Charge> charges = {};
    // Whether the node chooses among all its devices that would do.
    bool is_open = false;
  };

  void Place(Allocation& allocation, Instant now);
  void Offer(Allocation& allocation, const ClusterPlacer::Decision& decision);
  void Send(Share share, bool is_booked);
  // For an open share, as the node numbers them.
  std::vector<int32_t> DevicesOpenTo(const Share& share) const;
  void OnShareBack(Allocation& allocation);
  void Refuse(Allocation& allocation, absl::Status why);
  // An earlier copy that holds a dropped buffer, where it could use the room.
  std::optional<Ticket> FindLeaver(const Allocation& allocation) const;
  void RetryAfterLeavers(Ticket ticket);
  // Places it again behind the frees that have been posted, unless it is
  // cancelled by then.
  void Retry(Ticket ticket);
  void Finish(Allocation& allocation,
              absl::StatusOr<std::vector<internal::View>> result);
  void PlaceWaitersAfresh();
  // Rises whenever this client may have given memory back.
  uint64_t releases() const { return frees_ + copy_scheduler_.ended(); }

  Network& network_;
  const Membership& membership_;
  ClusterPlacer& placer_;
  CopyScheduler& copy_scheduler_;
  std::map<Ticket, Allocation> allocations_;
  absl::flat_hash_map<Id, Share> shares_;
  Id next_id_ = 1;
  uint64_t frees_ = 0;
  bool waits_ended_ = false;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_ALLOCATOR_H_
