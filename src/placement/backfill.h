#ifndef BERTH_PLACEMENT_BACKFILL_H_
#define BERTH_PLACEMENT_BACKFILL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "memory/tenant.h"
#include "placement/claim.h"
#include "placement/ledger.h"

namespace berth::internal {

// What is kept for waiting claims, on devices and of quotas. Claims that rank
// after a waiter may take what it cannot use yet: they pass it while older
// buffers keep it out anyway, and they together leave room for it. Buffers are
// older if they were there when the keeping began. Not thread-safe.
class Backfill {
 public:
  // `ledger` must outlive it, and each waiter its Release.
  explicit Backfill(const Ledger& ledger)
      : ledger_(ledger), kept_(ledger.size()), watched_(ledger.size()) {}

  // Keeps a device for each part, in place of those that it had. None may be
  // kept for an earlier claim.
  void Keep(const PlacementClaim& waiter, std::span<const int> devices);
  // Older buffers may stay for ever, so the devices that are kept may be the
  // wrong ones. This marks another for KeepMore, unless an earlier claim has.
  void Watch(const PlacementClaim& waiter, int device);
  // Keeps a watched device as well, if only later claims keep its waiter out.
  // Returns whether there was one.
  bool KeepMore();
  // The same for one device.
  bool KeepMore(int device);
  // For the first of a tenant's waiters that has no overdraft.
  void KeepQuota(const PlacementClaim& waiter);
  void Release(const PlacementClaim& waiter);
  // Gives up the devices of this tenant's waiters that wait for its quota.
  void ReleaseUnusable(const Tenant& tenant);

  size_t DevicesKeptFor(const PlacementClaim& waiter) const;
  bool IsKeptForEarlier(const PlacementClaim& claim, int device) const {
    return kept_[device].Precedes(claim);
  }
  bool Admits(const PlacementClaim& claim, uint64_t part, int device) const {
    return !IsKeptForEarlier(claim, device) || part <= RoomToPass(device);
  }
  // The device must be kept.
  uint64_t KeptBytes(int device) const;
  // What later claims hold on a device that is kept or watched for it, or 0.
  uint64_t LaterBytes(const PlacementClaim& waiter, int device) const;

  // For these the claim must have a quota.
  uint64_t QuotaNeededBy(const PlacementClaim& claim) const;
  uint64_t QuotaLeftFor(const PlacementClaim& claim) const;
  uint64_t QuotaKeptFrom(const PlacementClaim& claim) const;

  // Whether no room on devices could help it, until its tenant's accounts or
  // waiters change.
  bool WaitsForQuota(const PlacementClaim& waiter) const;

  // Where a part must be counted while it lives. `booked` is whether the ledger
  // counts it already.
  BackfillCounters CountersFor(const PlacementClaim& claim, int device,
                               bool booked) const;

 private:
  struct Limit {
    Limit() = default;
    Limit(const PlacementClaim& waiter, uint64_t its_part)
        : owner(&waiter),
          part(its_part),
          later(std::make_shared<BackfillCounter>(0)) {}

    bool Precedes(const PlacementClaim& claim) const {
      return owner != nullptr && owner->rank() < claim.rank();
    }

    const PlacementClaim* owner = nullptr;
    uint64_t part = 0;
    std::shared_ptr<BackfillCounter> later;
  };
  // A device or a quota, as one waiter finds it. All in bytes.
  struct Room {
    uint64_t total;
    uint64_t free;
    uint64_t later;
    uint64_t needed;

    bool OlderKeepItOut() const { return free + later < needed; }
    uint64_t Surplus() const;
    // The most that one more later claim can take, and leave room with the
    // rest.
    uint64_t Beside() const;
  };

  Room RoomOn(int device, const Limit& backfill_limit) const;
  Room RoomInQuota(const Limit& backfill_limit) const;
  uint64_t RoomToPass(int device) const;
  // Whether older buffers leave it fewer of its devices than it has parts.
  bool LacksDevices(const PlacementClaim& waiter) const;
  // Null if there is none, or it does not bind `claim`.
  const Limit* QuotaLimitBefore(const PlacementClaim& claim) const;

  const Ledger& ledger_;
  std::vector<Limit> kept_;
  // Each for a claim that ranks before the one for which the device is kept.
  std::vector<Limit> watched_;
  absl::flat_hash_map<const Tenant*, Limit> quotas_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_BACKFILL_H_
