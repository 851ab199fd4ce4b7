#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_PLACER_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_PLACER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "berth/policy.h"
#include "berth/reason.h"
#include "cluster/client/cluster_backfill.h"
#include "cluster/client/cluster_ledger.h"
#include "cluster/client/cluster_matcher.h"
#include "core/clock.h"
#include "memory/tenant.h"
#include "placement/wait_queue.h"

namespace berth::cluster {

// Decides which devices one client's allocation requests (claims) are sent to,
// and which requests wait. Uses the same policies, WaitQueue and Backfill as a
// service's Placer, but a cluster can have thousands of devices, which come and
// go, serve other clients too, and cost a round trip to ask. Has no clock,
// thread or socket, and is not thread-safe.
class ClusterPlacer {
 public:
  struct Decision {
    enum class Kind : uint8_t { kOffer, kWait, kRefuse };

    Kind kind = Kind::kWait;
    // One for each of the claim's parts.
    ClusterMatcher::Devices devices = {};
    // Whether the parts were deducted from the devices' estimated free memory.
    bool is_booked = false;
    absl::Status refusal = {};
  };

  // After this many refusals, a claim tries no more devices: it waits or fails.
  static constexpr size_t kMostRefusals = 32;
  // Up to this many refusals, a claim that cannot wait also tries devices that
  // look full: another client may have freed memory since the last report.
  static constexpr size_t kMostSpeculativeOffers = 4;

  // If `explain` is set, a refusal's message gives each device's reason. With
  // `balanced`, `seed` draws the devices to compare, and must differ by client.
  explicit ClusterPlacer(std::shared_ptr<Policy> policy, bool explain = true,
                         uint64_t seed = 1);
  ClusterPlacer(const ClusterPlacer&) = delete;
  ClusterPlacer& operator=(const ClusterPlacer&) = delete;

  const ClusterLedger& ledger() const { return ledger_; }
  const ClusterMatcher& matcher() const { return matcher_; }
  const ClusterBackfill& backfill() const { return backfill_; }

  // These update the ClusterLedger. After MarkLost, place the waiters again,
  // since some may have no device left to wait for.
  void AddNode(int node, std::string name,
               std::span<const DeviceProperties> devices,
               std::span<const ReportedLoad> readings);
  void MarkLost(int node, absl::Status why);
  void Update(int node, std::span<const ReportedLoad> readings);
  void Credit(int device, uint64_t bytes);
  // Changes only what errors say of a node that is lost already.
  void ExplainLoss(int node, absl::Status why) {
    ledger_.MarkLost(node, std::move(why));
  }

  // Call this for a new claim, for a claim whose offer was refused (after
  // NoteRefusal), and for one taken from the wait queue. After kWait the queue
  // points to the claim, which must not move until it is taken out.
  Decision Place(PlacementClaim& claim, internal::Instant now);

  // Call for each buffer of a Decision with `is_booked`. The returned Charge
  // counts the bytes as allocated ahead of earlier queued claims, which limits
  // further overtaking. Keep the Charge until the buffer is refused or freed.
  internal::Charge Count(const PlacementClaim& claim, uint64_t bytes,
                         int device);

  static void NoteRefusal(PlacementClaim& claim,
                          PlacementClaim::Refusal refusal);
  static void NoteLimit(PlacementClaim& claim,
                        PlacementClaim::NodePartLimit limit);
  // Call this when `node` is lost, since it may come back with other quotas.
  void ForgetRefusals(PlacementClaim& claim, int node) const;

  // Dequeues the first waiting claim that now seems to fit, or returns null.
  // Call it until it returns null after each change, at next_alarm(), and
  // before placing a new claim.
  PlacementClaim* TakeServable(internal::Instant now);
  PlacementClaim* TakeExpired(internal::Instant now);
  PlacementClaim* TakeFirst();
  void Withdraw(PlacementClaim& claim) { Take(claim); }
  internal::Instant next_alarm() const;

  // For a claim whose deadline has passed: offers it to devices even if they
  // look full, or else refuses it.
  Decision LastOffer(PlacementClaim& claim);
  // The fullest of the devices that `claim` would get once memory is freed,
  // even if they are set aside for earlier requests. Empty if none could serve
  // it.
  std::optional<int> FullestDeviceFor(const PlacementClaim& claim);
  // The error for a claim whose deadline has passed.
  absl::Status TimedOut(const PlacementClaim& claim) const;

 private:
  Decision Wait(PlacementClaim& claim, internal::Instant now);
  absl::Status Refusal(const PlacementClaim& claim);
  // From the first suitable device that is draining or stalled, if there is
  // one.
  Reason ReasonForUnavailable(const PlacementClaim& claim) const;
  // Sets devices aside for the waiters that lack them. Returns whether anything
  // may have changed. Scans every device, so runs only just before a placement.
  bool AssignDevices();
  // The first waiter ahead of `claim` that could use `device`, or null.
  const PlacementClaim* FirstWaiterFor(int device,
                                       const PlacementClaim& claim) const;
  bool IsBackingOff(const PlacementClaim& claim) const {
    return claim.retry_round > round_;
  }
  void ResetBackfill();
  PlacementClaim* FindServable();
  bool IsServable(const PlacementClaim& claim, uint64_t most_free);
  PlacementClaim* Take(internal::PlacementClaim& claim);
  void NoteRoom(int device);
  void NoteRoomEverywhere();

  const std::shared_ptr<Policy> policy_;
  const bool explain_;
  ClusterLedger ledger_;
  ClusterBackfill backfill_{ledger_};
  ClusterMatcher matcher_{ledger_, backfill_};
  internal::WaitQueue waiting_;
  uint64_t last_number_ = 0;
  // Whether the waiters or the nodes have changed since AssignDevices.
  bool may_assign_ = false;
  // The devices that may have gained room since waiters were last checked.
  std::vector<int> devices_with_room_;
  // The retry round. A queued claim that a node refused waits for the next one.
  uint64_t round_ = 0;
  internal::Instant next_round_ = internal::kNever;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_PLACER_H_
