#ifndef BERTH_ACTORS_SPILL_HOLD_ARBITER_H_
#define BERTH_ACTORS_SPILL_HOLD_ARBITER_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "memory/spill/spill_table.h"
#include "messages/spill_messages.h"

namespace berth::internal {

// Decides whether a request may hold pages now. It may if, on each of its
// devices, all the held pages would fit, the pages to spill would fit in host
// memory, and it would not starve a request that is waiting. Not thread-safe;
// has no clock or thread.
class HoldArbiter {
 public:
  using Holder = SpillTable::Holder;
  using Rank = HoldRequest::Rank;

  static constexpr uint64_t kUnlimited = std::numeric_limits<int64_t>::max();

  // What a request needs of one device.
  struct Demand {
    int device = 0;
    // The size and the state of the pages to hold.
    uint64_t page_bytes = 0;
    SpillTable::Totals pages = {};
    // Memory to leave free for an allocation.
    uint64_t room_bytes = 0;
  };

  // In order of severity.
  enum class Verdict : uint8_t {
    kFits,
    // It fits once Berth's own copies and allocations have ended.
    kFitsSoon,
    // It fits, but an earlier request is waiting for the memory.
    kBehindWaiter,
    // It fits once residencies or launches have ended.
    kHeld,
    kHostFull,
    // It would not fit with every other spillable page spilled.
    kNoRoom,
  };

  struct Decision {
    Verdict verdict = Verdict::kFits;
    // The device that the verdict is about.
    int device = 0;
    // Whether other pages would have to be spilled.
    bool must_spill = false;
    // Whether the hold would go ahead of a waiting request, and must be counted
    // against what that request can spare.
    bool overtakes = false;
    bool waits_for_residencies = false;
  };

  struct Device {
    // The room for spillable pages. Unlimited while no request is being served,
    // since pages that are resident fit by definition.
    uint64_t budget = kUnlimited;
    // The room that is held for allocations.
    uint64_t room_bytes = 0;
  };

  // `table` must outlive this object.
  HoldArbiter(const SpillTable& table, int devices)
      : table_(table), devices_(devices), waiters_(devices) {}

  Device& device(int index) { return devices_[index]; }

  Decision Decide(std::span<const Demand> demands, Holder holder,
                  Rank rank) const;

  // Protects a waiting request on each of its devices where no earlier request
  // is protected. Later requests may then hold only what it can spare.
  void Protect(std::span<const Demand> demands, Rank rank,
               const Decision& decision);
  void Unprotect(int device, Rank rank);

  // The bytes that must be spilled so that all holds and `more` bytes fit.
  uint64_t Shortfall(int device, uint64_t more = 0) const;

 private:
  struct Waiter {
    Rank rank;
    uint64_t spare_bytes;
    bool waits_for_residencies;
  };

  // How many of `bytes` the host has no room for, once the pages of `demand`
  // have come back and given up their host copies.
  uint64_t BeyondHostCap(const Demand& demand, uint64_t bytes) const;
  Verdict DecideOn(const Demand& demand, Holder holder, Rank rank,
                   Decision& decision) const;

  const SpillTable& table_;
  std::vector<Device> devices_;
  std::vector<std::optional<Waiter>> waiters_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_HOLD_ARBITER_H_
