#include "actors/spill/hold_arbiter.h"

#include "core/size.h"

namespace berth::internal {

HoldArbiter::Decision HoldArbiter::Decide(std::span<const Demand> demands,
                                          Holder holder, Rank rank) const {
  Decision decision;
  for (const Demand& demand : demands) {
    const Verdict verdict = DecideOn(demand, holder, rank, decision);
    if (verdict <= decision.verdict) continue;
    decision.verdict = verdict;
    decision.device = demand.device;
  }
  return decision;
}

void HoldArbiter::Protect(std::span<const Demand> demands, Rank rank,
                          const Decision& decision) {
  for (const Demand& demand : demands) {
    std::optional<Waiter>& waiter = waiters_[demand.device];
    if (waiter && waiter->rank < rank) continue;
    const SpillTable::Totals& totals = table_.totals(demand.device);
    const uint64_t stuck = BeyondHostCap(
        demand, totals.resident - totals.reloadable -
                    (demand.pages.resident - demand.pages.reloadable));
    waiter = {rank,
              SaturatingSub(devices_[demand.device].budget,
                            demand.page_bytes + demand.room_bytes + stuck),
              decision.waits_for_residencies};
  }
}

void HoldArbiter::Unprotect(int device, Rank rank) {
  std::optional<Waiter>& waiter = waiters_[device];
  if (waiter && waiter->rank == rank) waiter.reset();
}

uint64_t HoldArbiter::Shortfall(int device, uint64_t more) const {
  return SaturatingSub(
      table_.totals(device).wanted + devices_[device].room_bytes + more,
      devices_[device].budget);
}

uint64_t HoldArbiter::BeyondHostCap(const Demand& demand,
                                    uint64_t bytes) const {
  return SaturatingSub(
      table_.host_needed_bytes() - demand.pages.host_needed + bytes,
      table_.max_host_bytes());
}

HoldArbiter::Verdict HoldArbiter::DecideOn(const Demand& demand, Holder holder,
                                           Rank rank,
                                           Decision& decision) const {
  using Totals = SpillTable::Totals;
  const auto& [budget, room_bytes] = devices_[demand.device];
  const Totals& totals = table_.totals(demand.device);
  const uint64_t bytes = demand.page_bytes + demand.room_bytes;
  // The pages that nobody holds, but that the host has no room for.
  uint64_t stuck = 0;
  // The size of the request together with those, and with one kind of page.
  const auto together_with = [&](uint64_t Totals::*kind) {
    return totals.*kind + bytes + stuck - demand.pages.*kind;
  };
  if (bytes > budget) return Verdict::kNoRoom;

  const uint64_t incoming = bytes - demand.pages.wanted;
  if (const uint64_t shortfall = Shortfall(demand.device, incoming);
      incoming != 0 && shortfall != 0) {
    decision.must_spill = true;
    const uint64_t to_host =
        SaturatingSub(shortfall, totals.reloadable - demand.pages.reloadable);
    if (BeyondHostCap(demand, to_host) != 0) return Verdict::kHostFull;
    stuck = BeyondHostCap(
        demand, totals.spillable_to_host - demand.pages.spillable_to_host);
  }

  if (together_with(&Totals::held_by_application) > budget) {
    decision.waits_for_residencies |=
        together_with(&Totals::held_by_residencies) > budget;
    return Verdict::kHeld;
  }

  // A launch may be what a Residency's owner is waiting for. So it goes ahead
  // of a request that waits for residencies, which it cannot delay anyway.
  if (const std::optional<Waiter>& waiter = waiters_[demand.device];
      waiter && waiter->rank < rank && holder != Holder::kInternal) {
    decision.overtakes = true;
    if (together_with(&Totals::held_by_overtaking) - stuck >
            waiter->spare_bytes &&
        !(holder == Holder::kLaunch && waiter->waits_for_residencies)) {
      return Verdict::kBehindWaiter;
    }
  }
  return together_with(&Totals::held) + room_bytes > budget ? Verdict::kFitsSoon
                                                            : Verdict::kFits;
}

}  // namespace berth::internal
