#include "placement/earmarks.h"

#include <algorithm>
#include <utility>

#include "core/size.h"

namespace berth::internal {
namespace {

uint64_t UnusedQuota(const Claim& claim) {
  return Excess(claim.quota_bytes(), claim.tenant->used_bytes());
}

}  // namespace

uint64_t Earmarks::Room::Surplus() const { return Excess(free, needed); }

uint64_t Earmarks::Room::Beside() const {
  return std::min(free, Excess(total, later + needed));
}

void Earmarks::Keep(const Claim& waiter, std::span<const int> devices) {
  for (int device = 0; device < ledger_.size(); ++device) {
    if (kept_[device].owner == &waiter &&
        std::find(devices.begin(), devices.end(), device) == devices.end()) {
      kept_[device] = {};
    }
  }
  for (size_t i = 0; i < devices.size(); ++i) {
    Earmark& kept = kept_[devices[i]];
    if (kept.owner != &waiter) kept = {waiter, 0};
    kept.part = waiter.parts[i];
    if (!watched_[devices[i]].Precedes(waiter)) watched_[devices[i]] = {};
  }
}

void Earmarks::Watch(const Claim& waiter, int device) {
  for (const Earmark* earmark : {&kept_[device], &watched_[device]}) {
    if (earmark->owner == &waiter || earmark->Precedes(waiter)) return;
  }
  watched_[device] = {waiter, waiter.largest_part()};
}

bool Earmarks::KeepMore() {
  for (int device = 0; device < ledger_.size(); ++device) {
    if (KeepMore(device)) return true;
  }
  return false;
}

bool Earmarks::KeepMore(int device) {
  const Claim* const waiter = watched_[device].owner;
  if (waiter == nullptr || RoomOn(device, watched_[device]).OlderKeepItOut())
    return false;
  // No other device would help it while it is over its quota.
  if (waiter->has_quota() && QuotaNeededBy(*waiter) > UnusedQuota(*waiter))
    return false;
  // What has passed it so far now counts as older. Here, that lets those jobs
  // have the memory that they need to finish. Elsewhere, it gives this device
  // time to empty before yet another is kept.
  for (Earmark& watched : watched_) {
    if (watched.owner == waiter) watched = {*waiter, watched.part};
  }
  kept_[device] = std::exchange(watched_[device], {});
  return true;
}

void Earmarks::KeepQuota(const Claim& waiter) {
  Earmark& earmark = quotas_[waiter.tenant.get()];
  if (earmark.owner != &waiter) earmark = {waiter, QuotaNeededBy(waiter)};
}

void Earmarks::Release(const Claim& waiter) {
  for (std::vector<Earmark>* earmarks : {&kept_, &watched_}) {
    for (Earmark& earmark : *earmarks) {
      if (earmark.owner == &waiter) earmark = {};
    }
  }
  const auto quota = quotas_.find(waiter.tenant.get());
  if (quota != quotas_.end() && quota->second.owner == &waiter)
    quotas_.erase(quota);
}

void Earmarks::ReleaseUnusable(const Tenant& tenant) {
  for (std::vector<Earmark>* earmarks : {&kept_, &watched_}) {
    for (Earmark& earmark : *earmarks) {
      if (earmark.owner != nullptr && earmark.owner->tenant.get() == &tenant &&
          WaitsForQuota(*earmark.owner)) {
        earmark = {};
      }
    }
  }
}

size_t Earmarks::DevicesKeptFor(const Claim& waiter) const {
  return std::count_if(kept_.begin(), kept_.end(), [&](const Earmark& kept) {
    return kept.owner == &waiter;
  });
}

uint64_t Earmarks::KeptBytes(int device) const {
  return RoomOn(device, kept_[device]).needed;
}

uint64_t Earmarks::LaterBytes(const Claim& waiter, int device) const {
  for (const Earmark* earmark : {&kept_[device], &watched_[device]}) {
    if (earmark->owner == &waiter) return *earmark->later;
  }
  return 0;
}

uint64_t Earmarks::QuotaNeededBy(const Claim& claim) const {
  const uint64_t bytes = claim.total_bytes() + claim.padding_bytes;
  const uint64_t wholes =
      std::count(claim.parts.begin(), claim.parts.end(), kWholeDevice);
  if (wholes == 0) return bytes;
  uint64_t smallest = kWholeDevice;
  for (int device = 0; device < ledger_.size(); ++device) {
    if (claim.devices.contains(device))
      smallest = std::min(smallest, ledger_.load(device).total_bytes);
  }
  return bytes + wholes * smallest;
}

uint64_t Earmarks::QuotaLeftFor(const Claim& claim) const {
  const Earmark* const earmark = QuotaEarmarkBefore(claim);
  if (earmark == nullptr) return UnusedQuota(claim);
  const Room room = RoomInQuota(*earmark);
  return room.OlderKeepItOut() || LacksDevices(*earmark->owner)
             ? room.Beside()
             : room.Surplus();
}

uint64_t Earmarks::QuotaKeptFrom(const Claim& claim) const {
  const Earmark* const earmark = QuotaEarmarkBefore(claim);
  return earmark == nullptr ? 0 : earmark->part;
}

bool Earmarks::WaitsForQuota(const Claim& waiter) const {
  if (!waiter.has_quota()) return false;
  if (const auto own = quotas_.find(waiter.tenant.get());
      own != quotas_.end() && own->second.owner == &waiter) {
    return RoomInQuota(own->second).OlderKeepItOut();
  }
  const Earmark* const earmark = QuotaEarmarkBefore(waiter);
  return QuotaNeededBy(waiter) > (earmark == nullptr
                                      ? UnusedQuota(waiter)
                                      : RoomInQuota(*earmark).Beside());
}

Tallies Earmarks::TalliesFor(const Claim& claim, int device,
                             bool booked) const {
  Tallies tallies;
  for (const Earmark* earmark : {&kept_[device], &watched_[device]}) {
    if (booked && earmark->Precedes(claim)) tallies.push_back(earmark->later);
  }
  if (const Earmark* const earmark = QuotaEarmarkBefore(claim))
    tallies.push_back(earmark->later);
  return tallies;
}

Earmarks::Room Earmarks::RoomOn(int device, const Earmark& earmark) const {
  const DeviceLoad& load = ledger_.load(device);
  const uint64_t usable = load.total_bytes - ledger_.outside_bytes(device);
  const uint64_t spare = earmark.owner->min_free_bytes;
  if (earmark.part == kWholeDevice)
    return {usable, load.free_bytes, *earmark.later, std::max(usable, spare)};
  // Other processes are taken to keep what they have, unless the waiter's only
  // hope is that they do not.
  const uint64_t needed = earmark.part + spare;
  return {needed <= usable ? usable : load.total_bytes, load.free_bytes,
          *earmark.later, needed};
}

Earmarks::Room Earmarks::RoomInQuota(const Earmark& earmark) const {
  return {earmark.owner->quota_bytes(), UnusedQuota(*earmark.owner),
          *earmark.later, earmark.part};
}

uint64_t Earmarks::RoomToPass(int device) const {
  const Earmark& earmark = kept_[device];
  const Room room = RoomOn(device, earmark);
  return room.OlderKeepItOut() || LacksDevices(*earmark.owner) ? room.Beside()
                                                               : room.Surplus();
}

bool Earmarks::LacksDevices(const Claim& waiter) const {
  size_t ready = 0;
  for (int device = 0; device < ledger_.size(); ++device) {
    const Earmark& kept = kept_[device];
    if (kept.owner == &waiter && !RoomOn(device, kept).OlderKeepItOut())
      ++ready;
  }
  return ready < waiter.parts.size();
}

// A migration takes the place of a buffer, so it costs a waiter nothing.
const Earmarks::Earmark* Earmarks::QuotaEarmarkBefore(
    const Claim& claim) const {
  if (!claim.has_quota() || claim.overdraft != nullptr) return nullptr;
  const auto kept = quotas_.find(claim.tenant.get());
  return kept != quotas_.end() && kept->second.Precedes(claim) ? &kept->second
                                                               : nullptr;
}

}  // namespace berth::internal
