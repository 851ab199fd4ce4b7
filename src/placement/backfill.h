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

// Prevents starvation by setting aside ("keeping") devices and quota for queued
// requests (waiters). A request further back in the queue may still allocate
// there (overtake, or backfill) while buffers from before the set-aside
// ("older" buffers) block the waiter anyway, provided that the waiter will fit
// once the older buffers are freed. Not thread-safe.
class Backfill {
 public:
  // `ledger` must outlive this object. Release a waiter before destroying it.
  explicit Backfill(const Ledger& ledger)
      : ledger_(ledger), kept_(ledger.size()), watched_(ledger.size()) {}

  // Sets `devices[i]` aside for the waiter's part i, replacing its previous
  // devices. No device may already be set aside for an earlier request.
  void Keep(const PlacementClaim& waiter, std::span<const int> devices);
  // Makes `device` a fallback for `waiter`, in case the buffers on its
  // set-aside device are never freed. Does nothing if an earlier request has
  // `device`.
  void Watch(const PlacementClaim& waiter, int device);
  // Sets one fallback device aside for its waiter, if only requests that
  // overtook the waiter still block it there. Returns false if none qualifies.
  bool KeepWatchedDevice();
  bool KeepWatchedDevice(int device);
  // Sets quota aside for `waiter`, its tenant's first non-migration waiter.
  void KeepQuota(const PlacementClaim& waiter);
  void Release(const PlacementClaim& waiter);
  // Releases the devices set aside for waiters that the tenant's quota blocks.
  void ReleaseUnusable(const Tenant& tenant);

  size_t DevicesKeptFor(const PlacementClaim& waiter) const;
  bool IsKeptForEarlier(const PlacementClaim& claim, int device) const {
    return kept_[device].Precedes(claim);
  }
  bool Admits(const PlacementClaim& claim, uint64_t part, int device) const {
    return !IsKeptForEarlier(claim, device) || part <= RoomToOvertake(device);
  }
  // The bytes that a waiter needs on `device`, which must be set aside for one.
  uint64_t KeptBytes(int device) const;
  // Bytes that requests behind `waiter` hold on `device`. 0 unless the device
  // is set aside for `waiter`, or is its fallback.
  uint64_t BackfilledBytes(const PlacementClaim& waiter, int device) const;

  // The quota bytes that `claim` needs, that it may use, and that are set aside
  // for an earlier waiter. All three require claim.has_quota().
  uint64_t QuotaNeededBy(const PlacementClaim& claim) const;
  uint64_t QuotaLeftFor(const PlacementClaim& claim) const;
  uint64_t QuotaKeptFrom(const PlacementClaim& claim) const;

  // Whether its tenant's quota blocks `waiter`, so no free device could help.
  bool WaitsForQuota(const PlacementClaim& waiter) const;

  // For each waiter that `claim` overtakes on `device` or in its quota, the
  // counter of overtaking bytes. `booked`: whether Ledger::Book got the part.
  BackfillCounters CountersFor(const PlacementClaim& claim, int device,
                               bool booked) const;

 private:
  // Memory set aside for `owner`. `later` counts live bytes that overtook it.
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
  // A device's or a quota's bytes, as they bear on one waiting request: `later`
  // are held by requests that overtook it, and `needed` is what it asks for.
  struct Room {
    uint64_t total;
    uint64_t free;
    uint64_t later;
    uint64_t needed;

    bool BlockedByOlder() const { return free + later < needed; }
    uint64_t Surplus() const;
    // The most that an overtaking request can take, if the waiter is to fit
    // once the buffers from before the set-aside are freed.
    uint64_t BackfillRoom() const;
  };

  Room RoomOn(int device, const Limit& limit) const;
  Room RoomInQuota(const Limit& limit) const;
  uint64_t RoomToOvertake(int device) const;
  // Whether `waiter` would have too few set-aside devices with room, even if
  // the requests that overtook it freed their memory.
  bool LacksDevices(const PlacementClaim& waiter) const;
  // The quota set aside for a waiter ahead of `claim`, or null.
  const Limit* QuotaLimitBefore(const PlacementClaim& claim) const;

  const Ledger& ledger_;
  std::vector<Limit> kept_;
  // Fallbacks, by device. Each owner is queued ahead of `kept_[device].owner`.
  std::vector<Limit> watched_;
  absl::flat_hash_map<const Tenant*, Limit> quotas_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_BACKFILL_H_
