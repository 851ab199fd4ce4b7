#ifndef BERTH_PLACEMENT_PLACER_H_
#define BERTH_PLACEMENT_PLACER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "berth/options.h"
#include "berth/placement.h"
#include "berth/policy.h"
#include "core/clock.h"
#include "placement/backfill.h"
#include "placement/claim.h"
#include "placement/ledger.h"
#include "placement/matcher.h"
#include "placement/wait_queue.h"

namespace berth::internal {

// Decides which device gets each allocation request (claim), and which requests
// wait. The load estimates may be stale, so a request is sent (offered) to one
// device after another, and fails only once all have refused. Uses no clock,
// thread or driver. Not thread-safe.
class Placer {
 public:
  struct Setup {
    std::vector<DeviceTopology> topologies = {};
    std::shared_ptr<Policy> policy = nullptr;
    // Whether placing a request lowers the device's estimated free memory at
    // once. Off only for comparison runs.
    bool count_own_placements = true;
    // Whether errors give each device's reason, which is slow to format.
    bool explain_refusals = true;
  };

  struct Offer {
    int device = 0;
    // Bytes deducted from the device's estimated free memory. On receiving the
    // request, granted or not, the device adds them to its `arrived_bytes`.
    uint64_t booked_bytes = 0;
    // For each waiting request that this one overtakes, the bytes that have
    // overtaken it. Before calling the placer again, add this offer's bytes by
    // creating a Charge, and keep the Charge until the memory is freed.
    BackfillCounters counters = {};
  };

  struct Decision {
    enum class Kind : uint8_t { kOffer, kWait, kRefuse };

    Kind kind = Kind::kWait;
    // One for each of the claim's parts.
    absl::InlinedVector<Offer, 1> offers = {};
    absl::Status refusal = {};
  };

  explicit Placer(Setup setup);
  Placer(const Placer&) = delete;
  Placer& operator=(const Placer&) = delete;

  // Call this for every device before placing the first claim.
  void Update(int device, const LoadSnapshot& snapshot);
  void ForgetRefusals();
  // Once `claim` is queued, delays its retry until the next ForgetRefusals.
  void BackOff(PlacementClaim& claim) const {
    claim.retry_round = retry_round_ + 1;
  }

  // Call for a new claim, again after NoteRefusal, and for a claim from
  // TakeServable. After kWait the placer points to the claim, which must not
  // move until a Take call returns it or it is withdrawn.
  Decision Place(PlacementClaim& claim, Instant now);
  // Records a refusal. `room_version` is the device's when it refused the part.
  void NoteRefusal(PlacementClaim& claim, size_t part, int device,
                   absl::Status why, uint64_t room_version);

  // Dequeues the first waiter that now seems to fit, or returns null. Call it
  // until it returns null after each Update, and before placing a new claim.
  PlacementClaim* TakeServable();
  PlacementClaim* TakeExpired(Instant now);
  PlacementClaim* TakeFirst();
  void Withdraw(PlacementClaim& claim);

  bool has_waiters() const { return !waiting_.empty(); }
  Instant next_deadline() const;

  // The queued claims, grouped by size and options, less those a quota blocks.
  const WaitQueue::Buckets& buckets() const { return waiting_.buckets(); }

  // Whether freeing device memory could be enough to serve `claim`.
  bool LacksOnlyRoom(const PlacementClaim& claim);
  Pressure PressureOf(const PlacementClaim& claim) const;
  // The error for a claim whose deadline has passed.
  absl::Status TimedOut(const PlacementClaim& claim) const;

  // Dry runs for a request of one part: the load estimates do not change.
  absl::StatusOr<int> Choose(PlacementClaim& claim);
  absl::StatusOr<Explanation> Explain(PlacementClaim& claim);

 private:
  bool CouldServe(const PlacementClaim& claim) {
    return matcher_.CanMatch(claim, Matcher::Test::kCouldServe);
  }
  // Prefers devices with free memory to devices that would have to spill.
  absl::StatusOr<Matcher::Devices> MatchWithRoom(const PlacementClaim& claim);
  Decision MakeOffers(const PlacementClaim& claim,
                      const Matcher::Devices& devices, bool fits);
  // Updates what is set aside for waiting requests. Requires has_waiters().
  void UpdateBackfill();
  void UpdateTenantBackfill(const std::string& name);
  void AssignDevices();
  void NoteQueueChange(const PlacementClaim& claim);
  absl::Status Refusal(const PlacementClaim& claim);
  PlacementClaim* Take(PlacementClaim* claim);

  const std::shared_ptr<Policy> policy_;
  const bool count_own_placements_;
  const bool explain_refusals_;
  Ledger ledger_;
  Backfill backfill_{ledger_};
  Matcher matcher_;
  WaitQueue waiting_;
  const std::shared_ptr<TenantChanges> tenant_changes_ =
      std::make_shared<TenantChanges>();
  uint64_t last_number_ = 0;
  uint64_t retry_round_ = 0;
  // Whether a waiter may have become servable since the last scan.
  bool may_serve_ = false;
  // Whether AssignDevices needs to run again.
  bool may_assign_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_PLACER_H_
