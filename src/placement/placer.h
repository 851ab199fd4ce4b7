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

// Decides where each claim goes, and which wait. The device has the last word:
// a claim is offered to one after another, and is refused only when each has
// said no itself. No clock, thread or driver; not thread-safe.
class Placer {
 public:
  struct Setup {
    std::vector<DeviceTopology> topologies = {};
    std::shared_ptr<Policy> policy = nullptr;
    // Off only to show what becomes of placement without it.
    bool count_own_placements = true;
    // Whether a refusal's text says why, device by device. That takes time.
    bool explain_refusals = true;
  };

  struct Offer {
    int device = 0;
    // The device adds this to LoadSnapshot::arrived_bytes when the offer
    // reaches it, whatever it answers.
    uint64_t booked_bytes = 0;
    // For the Charge that the caller must make before its next call, and keep
    // with the memory.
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

  // Every device must have reported before the first claim.
  void Update(int device, const LoadSnapshot& snapshot);
  void ForgetRefusals();
  // If the claim goes on to wait, it is not served before the next
  // ForgetRefusals.
  void BackOff(PlacementClaim& claim) const {
    claim.backs_off_until = forgettings_ + 1;
  }

  // For a new claim; again after its offers have come back with a NoteRefusal;
  // and for a claim from TakeServable. After kWait the claim must stay where it
  // is until it is taken back by one of the calls below.
  Decision Place(PlacementClaim& claim, Instant now);
  // `room_version` is the device's as it refused.
  void NoteRefusal(PlacementClaim& claim, size_t part, int device,
                   absl::Status why, uint64_t room_version);

  // The first waiting claim that now looks as if it fits, or null. Call it
  // until it is null after each Update, and before placing a new claim.
  PlacementClaim* TakeServable();
  PlacementClaim* TakeExpired(Instant now);
  PlacementClaim* TakeFirst();
  void Withdraw(PlacementClaim& claim);

  bool has_waiters() const { return !waiting_.empty(); }
  Instant next_deadline() const;

  // Leaves out those that wait for a quota.
  const WaitQueue::Buckets& buckets() const { return waiting_.buckets(); }

  // Whether it lacks only room on devices, which anyone could free.
  bool LacksOnlyRoom(const PlacementClaim& claim);
  Pressure PressureOf(const PlacementClaim& claim) const;
  // For a claim whose wait has ended.
  absl::Status TimedOut(const PlacementClaim& claim) const;

  // For claims of one part. Neither books anything.
  absl::StatusOr<int> Choose(PlacementClaim& claim);
  absl::StatusOr<Explanation> Explain(PlacementClaim& claim);

 private:
  bool CouldServe(const PlacementClaim& claim) {
    return matcher_.CanMatch(claim, Matcher::Test::kCouldServe);
  }
  Decision MakeOffers(const PlacementClaim& claim,
                      const Matcher::Devices& devices, bool fits);
  // Brings up to date what is kept for the waiters, of which there must be one.
  void Review();
  void ReviewTenant(const std::string& name);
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
  uint64_t forgettings_ = 0;
  // False while no waiter can have become servable.
  bool may_serve_ = false;
  // False while no waiter can have a device to gain.
  bool may_assign_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_PLACER_H_
