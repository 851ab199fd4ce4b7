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

// Prevents starvation by keeping devices and quota for waiting claims
// (waiters). Buffers that existed when the keeping began are "older". Claims
// that rank after a waiter may overtake (backfill) while older buffers block
// the waiter anyway, if together they leave it enough room. Not thread-safe.
class Backfill {
 public:
  // `ledger` must outlive this object. Release a waiter before destroying it.
  explicit Backfill(const Ledger& ledger)
      : ledger_(ledger), kept_(ledger.size()), watched_(ledger.size()) {}

  // Keeps `devices[i]` for the waiter's part i, replacing its previous devices.
  // None of them may already be kept for an earlier claim.
  void Keep(const PlacementClaim& waiter, std::span<const int> devices);
  // Marks `device` as a fallback for KeepWatchedDevice, unless an earlier claim
  // has. Needed because the older buffers on a kept device may never be freed.
  void Watch(const PlacementClaim& waiter, int device);
  // Starts keeping one watched device, where only later claims now block its
  // waiter. Returns whether there was such a device.
  bool KeepWatchedDevice();
  bool KeepWatchedDevice(int device);
  // Keeps quota for `waiter`, its tenant's first waiter that has no overdraft.
  void KeepQuota(const PlacementClaim& waiter);
  void Release(const PlacementClaim& waiter);
  // Stops keeping devices for the tenant's waiters that its quota blocks.
  void ReleaseUnusable(const Tenant& tenant);

  size_t DevicesKeptFor(const PlacementClaim& waiter) const;
  bool IsKeptForEarlier(const PlacementClaim& claim, int device) const {
    return kept_[device].Precedes(claim);
  }
  bool Admits(const PlacementClaim& claim, uint64_t part, int device) const {
    return !IsKeptForEarlier(claim, device) || part <= RoomToOvertake(device);
  }
  // The bytes that the waiter needs on `device`, which must be kept for one.
  uint64_t KeptBytes(int device) const;
  // Bytes that overtook `waiter` on a device kept or watched for it, or 0.
  uint64_t BackfilledBytes(const PlacementClaim& waiter, int device) const;

  // These three require claim.has_quota().
  uint64_t QuotaNeededBy(const PlacementClaim& claim) const;
  uint64_t QuotaLeftFor(const PlacementClaim& claim) const;
  uint64_t QuotaKeptFrom(const PlacementClaim& claim) const;

  // Whether its tenant's quota blocks `waiter`, so no free device could help.
  bool WaitsForQuota(const PlacementClaim& waiter) const;

  // The counters of the waiters that `claim` overtakes on `device` or in its
  // quota. `booked` is whether the ledger already counts the claim's part.
  BackfillCounters CountersFor(const PlacementClaim& claim, int device,
                               bool booked) const;

 private:
  // Room kept for `owner`. `later` counts the live bytes that overtook it.
  struct Limit {
    Limit() = default;
    Limit(const PlacementClaim& waiter, uint64_t bytes)
        : owner(&waiter),
          part(bytes),
          later(std::make_shared<BackfillCounter>(0)) {}

    bool Precedes(const PlacementClaim& claim) const {
      return owner != nullptr && owner->rank() < claim.rank();
    }

    const PlacementClaim* owner = nullptr;
    uint64_t part = 0;
    std::shared_ptr<BackfillCounter> later;
  };
  // The bytes of a device or of a quota, from one waiter's point of view.
  struct Room {
    uint64_t total;
    uint64_t free;
    uint64_t later;
    uint64_t needed;

    bool BlockedByOlder() const { return free + later < needed; }
    uint64_t Surplus() const;
    // The most that a later claim can take, if the waiter is to fit once the
    // older buffers are freed.
    uint64_t BackfillRoom() const;
  };

  Room RoomOn(int device, const Limit& limit) const;
  Room RoomInQuota(const Limit& limit) const;
  uint64_t RoomToOvertake(int device) const;
  // Whether older buffers leave `waiter` fewer kept devices than it has parts.
  bool LacksDevices(const PlacementClaim& waiter) const;
  // The quota kept for a waiter that `claim` must yield to, or null.
  const Limit* QuotaLimitBefore(const PlacementClaim& claim) const;

  const Ledger& ledger_;
  std::vector<Limit> kept_;
  // By device. Each owner ranks before the owner of the same entry in `kept_`.
  std::vector<Limit> watched_;
  absl::flat_hash_map<const Tenant*, Limit> quotas_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_BACKFILL_H_
