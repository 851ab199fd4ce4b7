#include "placement/backfill.h"

#include <algorithm>
#include <utility>

#include "core/size.h"

namespace berth::internal {
namespace {

uint64_t UnusedQuota(const PlacementClaim& claim) {
  return SaturatingSub(claim.quota_bytes(), claim.tenant->used_bytes());
}

}  // namespace

uint64_t Backfill::Room::Surplus() const { return SaturatingSub(free, needed); }

uint64_t Backfill::Room::BackfillRoom() const {
  return std::min(free, SaturatingSub(total, later + needed));
}

void Backfill::Keep(const PlacementClaim& waiter,
                    std::span<const int> devices) {
  for (int device = 0; device < ledger_.size(); ++device) {
    if (kept_[device].owner == &waiter &&
        std::find(devices.begin(), devices.end(), device) == devices.end()) {
      kept_[device] = {};
    }
  }
  for (size_t i = 0; i < devices.size(); ++i) {
    Limit& kept = kept_[devices[i]];
    if (kept.owner != &waiter) kept = {waiter, 0};
    kept.part = waiter.parts[i];
    if (!watched_[devices[i]].Precedes(waiter)) watched_[devices[i]] = {};
  }
}

void Backfill::Watch(const PlacementClaim& waiter, int device) {
  for (const Limit* limit : {&kept_[device], &watched_[device]}) {
    if (limit->owner == &waiter || limit->Precedes(waiter)) return;
  }
  watched_[device] = {waiter, waiter.largest_part()};
}

bool Backfill::KeepWatchedDevice() {
  for (int device = 0; device < ledger_.size(); ++device) {
    if (KeepWatchedDevice(device)) return true;
  }
  return false;
}

bool Backfill::KeepWatchedDevice(int device) {
  const PlacementClaim* const waiter = watched_[device].owner;
  if (waiter == nullptr || RoomOn(device, watched_[device]).BlockedByOlder())
    return false;
  // Another device cannot help a waiter that is over its quota.
  if (waiter->has_quota() && QuotaNeededBy(*waiter) > UnusedQuota(*waiter))
    return false;
  // Zero the waiter's counts of overtaking bytes, so those buffers count as
  // preceding the set-aside. On this device, the jobs that own them can then
  // get the memory to finish. On the other fallbacks, the reset gives this
  // device time to empty before yet another is set aside.
  for (Limit& watched : watched_) {
    if (watched.owner == waiter) watched = {*waiter, watched.part};
  }
  kept_[device] = std::exchange(watched_[device], {});
  return true;
}

void Backfill::KeepQuota(const PlacementClaim& waiter) {
  Limit& limit = quotas_[waiter.tenant.get()];
  if (limit.owner != &waiter) limit = {waiter, QuotaNeededBy(waiter)};
}

void Backfill::Release(const PlacementClaim& waiter) {
  for (std::vector<Limit>* limits : {&kept_, &watched_}) {
    for (Limit& limit : *limits) {
      if (limit.owner == &waiter) limit = {};
    }
  }
  const auto quota = quotas_.find(waiter.tenant.get());
  if (quota != quotas_.end() && quota->second.owner == &waiter)
    quotas_.erase(quota);
}

void Backfill::ReleaseUnusable(const Tenant& tenant) {
  for (std::vector<Limit>* limits : {&kept_, &watched_}) {
    for (Limit& limit : *limits) {
      if (limit.owner != nullptr && limit.owner->tenant.get() == &tenant &&
          WaitsForQuota(*limit.owner)) {
        limit = {};
      }
    }
  }
}

size_t Backfill::DevicesKeptFor(const PlacementClaim& waiter) const {
  return std::count_if(kept_.begin(), kept_.end(), [&](const Limit& kept) {
    return kept.owner == &waiter;
  });
}

uint64_t Backfill::KeptBytes(int device) const {
  return RoomOn(device, kept_[device]).needed;
}

uint64_t Backfill::BackfilledBytes(const PlacementClaim& waiter,
                                   int device) const {
  for (const Limit* limit : {&kept_[device], &watched_[device]}) {
    if (limit->owner == &waiter) return *limit->later;
  }
  return 0;
}

uint64_t Backfill::QuotaNeededBy(const PlacementClaim& claim) const {
  const uint64_t bytes = claim.total_bytes() + claim.padding_bytes;
  const uint64_t whole_devices =
      std::count(claim.parts.begin(), claim.parts.end(), kWholeDevice);
  if (whole_devices == 0) return bytes;
  uint64_t smallest = kWholeDevice;
  for (int device = 0; device < ledger_.size(); ++device) {
    if (claim.devices.contains(device))
      smallest = std::min(smallest, ledger_.load(device).total_bytes);
  }
  return bytes + whole_devices * smallest;
}

uint64_t Backfill::QuotaLeftFor(const PlacementClaim& claim) const {
  const Limit* const limit = QuotaLimitBefore(claim);
  if (limit == nullptr) return UnusedQuota(claim);
  const Room room = RoomInQuota(*limit);
  return room.BlockedByOlder() || LacksDevices(*limit->owner)
             ? room.BackfillRoom()
             : room.Surplus();
}

uint64_t Backfill::QuotaKeptFrom(const PlacementClaim& claim) const {
  const Limit* const limit = QuotaLimitBefore(claim);
  return limit == nullptr ? 0 : limit->part;
}

bool Backfill::WaitsForQuota(const PlacementClaim& waiter) const {
  if (!waiter.has_quota()) return false;
  if (const auto own = quotas_.find(waiter.tenant.get());
      own != quotas_.end() && own->second.owner == &waiter) {
    return RoomInQuota(own->second).BlockedByOlder();
  }
  const Limit* const limit = QuotaLimitBefore(waiter);
  return QuotaNeededBy(waiter) > (limit == nullptr
                                      ? UnusedQuota(waiter)
                                      : RoomInQuota(*limit).BackfillRoom());
}

BackfillCounters Backfill::CountersFor(const PlacementClaim& claim, int device,
                                       bool booked) const {
  BackfillCounters counters;
  for (const Limit* limit : {&kept_[device], &watched_[device]}) {
    if (booked && limit->Precedes(claim)) counters.push_back(limit->later);
  }
  if (const Limit* const limit = QuotaLimitBefore(claim))
    counters.push_back(limit->later);
  return counters;
}

Backfill::Room Backfill::RoomOn(int device, const Limit& limit) const {
  const DeviceLoad& load = ledger_.load(device);
  const uint64_t usable = load.total_bytes - ledger_.outside_bytes(device);
  const uint64_t spare = limit.owner->min_free_bytes;
  if (limit.part == kWholeDevice)
    return {usable, load.free_bytes, *limit.later, std::max(usable, spare)};
  // Assume that other processes never free their memory, unless the waiter
  // cannot fit otherwise.
  const uint64_t needed = limit.part + spare;
  return {needed <= usable ? usable : load.total_bytes, load.free_bytes,
          *limit.later, needed};
}

Backfill::Room Backfill::RoomInQuota(const Limit& limit) const {
  return {limit.owner->quota_bytes(), UnusedQuota(*limit.owner), *limit.later,
          limit.part};
}

uint64_t Backfill::RoomToOvertake(int device) const {
  const Limit& limit = kept_[device];
  const Room room = RoomOn(device, limit);
  return room.BlockedByOlder() || LacksDevices(*limit.owner)
             ? room.BackfillRoom()
             : room.Surplus();
}

bool Backfill::LacksDevices(const PlacementClaim& waiter) const {
  size_t ready = 0;
  for (int device = 0; device < ledger_.size(); ++device) {
    const Limit& kept = kept_[device];
    if (kept.owner == &waiter && !RoomOn(device, kept).BlockedByOlder())
      ++ready;
  }
  return ready < waiter.parts.size();
}

// A migration (`allowance` set) only replaces a buffer, so it need not yield.
const Backfill::Limit* Backfill::QuotaLimitBefore(
    const PlacementClaim& claim) const {
  if (!claim.has_quota() || claim.allowance != nullptr) return nullptr;
  const auto kept = quotas_.find(claim.tenant.get());
  return kept != quotas_.end() && kept->second.Precedes(claim) ? &kept->second
                                                               : nullptr;
}

}  // namespace berth::internal
