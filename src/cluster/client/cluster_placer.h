#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_PLACER_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_PLACER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "berth/policy.h"
#include "cluster/client/cluster_ledger.h"
#include "cluster/client/cluster_matcher.h"
#include "cluster/client/kept_room.h"
#include "core/clock.h"
#include "memory/tenant.h"
#include "placement/wait_queue.h"

namespace berth::cluster {

// Decides where one client's claims go, and which wait. It shares its policies,
// claims, queue and earmarks with a service's ClusterPlacer, and differs where
// a cluster does: there can be thousands of devices, they come and go, other
// clients take their memory, and each question to one costs a round trip. No
// clock, thread or socket; not thread-safe.
class ClusterPlacer {
 public:
  struct Decision {
    enum class Kind : uint8_t { kOffer, kWait, kRefuse };

    Kind kind = Kind::kWait;
    // One for each of the claim's parts.
    ClusterMatcher::Devices devices = {};
    // Whether the parts now count against those devices.
    bool is_booked = false;
    absl::Status refusal = {};
  };

  // A claim stops asking after this many refusals, to wait or to fail.
  static constexpr size_t kMostRefusals = 32;
  // Up to this many refusals, one that cannot wait asks devices that look full:
  // another client may have freed memory since their last report.
  static constexpr size_t kMostLongShots = 4;

  // `explain` is whether a refusal says why, device by device.
  explicit ClusterPlacer(std::shared_ptr<Policy> policy, bool explain = true);
  ClusterPlacer(const ClusterPlacer&) = delete;
  ClusterPlacer& operator=(const ClusterPlacer&) = delete;

  const ClusterLedger& ledger() const { return ledger_; }
  const ClusterMatcher& matcher() const { return matcher_; }
  const KeptRoom& kept_room() const { return kept_room_; }

  // As in ClusterLedger. After Unseat, waiters may have nothing left to wait
  // for.
  void AddNode(int node, std::string name,
               std::span<const DeviceProperties> devices,
               std::span<const Reading> readings);
  void Unseat(int node, absl::Status why);
  void Update(int node, std::span<const Reading> readings);
  void Credit(int device, uint64_t bytes);

  // For a new claim; again once its offer has come back, and what was refused
  // is noted; and for one that was taken from the queue. After kWait the claim
  // must stay where it is until it is taken back.
  Decision Place(PlacementClaim& claim, internal::Instant now);

  // For each buffer of an offer that is booked. It counts as having passed the
  // earlier waiters for as long as the result lives, which is until the buffer
  // is refused or freed.
  internal::Charge Count(const PlacementClaim& claim, uint64_t bytes,
                         int device);

  static void NoteRefusal(PlacementClaim& claim,
                          PlacementClaim::Refusal refusal);
  static void NoteLimit(PlacementClaim& claim,
                        PlacementClaim::NodePartLimit limit);
  // For a node that is lost: it may come back with other quotas.
  void ForgetRefusals(PlacementClaim& claim, int node) const;

  // The first waiting claim that now looks as if it fits, or null. Call it
  // until it is null after each change, at next_alarm(), and before a new
  // claim.
  PlacementClaim* TakeServable(internal::Instant now);
  PlacementClaim* TakeExpired(internal::Instant now);
  PlacementClaim* TakeFirst();
  void Withdraw(PlacementClaim& claim) { Take(claim); }
  internal::Instant next_alarm() const;

  // For a claim whose wait has ended.
  absl::Status TimedOut(const PlacementClaim& claim) const;

 private:
  Decision Wait(PlacementClaim& claim, internal::Instant now);
  absl::Status Refusal(const PlacementClaim& claim);
  // Keeps devices for the waiters that lack them, and returns whether that may
  // have changed anything. It looks at every device, so it is put off until a
  // claim is placed or about to be.
  bool AssignDevices();
  // Of those before `claim`, the first that could use `device`, or null.
  const PlacementClaim* FirstWaiterFor(int device,
                                       const PlacementClaim& claim) const;
  bool IsResting(const PlacementClaim& claim) const {
    return claim.retry_round > round_;
  }
  void ForgetKeptRoom();
  PlacementClaim* FindServable();
  bool IsServable(const PlacementClaim& claim, uint64_t most_free);
  PlacementClaim* Take(internal::PlacementClaim& claim);
  void NoteRoom(int device);
  void NoteRoomEverywhere();

  const std::shared_ptr<Policy> policy_;
  const bool explain_;
  ClusterLedger ledger_;
  KeptRoom kept_room_{ledger_};
  ClusterMatcher matcher_{ledger_, kept_room_};
  internal::WaitQueue waiting_;
  uint64_t last_number_ = 0;
  // Whether the waiters or the nodes have changed since AssignDevices.
  bool may_assign_ = false;
  // The only devices on which a waiter can have become servable.
  std::vector<int> gained_;
  // Waiters that were refused rest until the next round.
  uint64_t round_ = 0;
  internal::Instant next_round_ = internal::kNever;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_PLACER_H_
