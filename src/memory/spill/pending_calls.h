#ifndef BERTH_MEMORY_SPILL_PENDING_CALLS_H_
#define BERTH_MEMORY_SPILL_PENDING_CALLS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "core/clock.h"
#include "core/extent.h"

namespace berth::internal {

// The pages of one spillable buffer that unanswered calls of one kind have
// named, by the calls' numbers.
using PendingCalls = std::multimap<uint64_t, Extent>;

// Whether a call before `number` has named any of `pages`.
inline bool HasEarlierCall(const PendingCalls& calls, uint64_t number,
                           Extent pages) {
  for (const auto& [earlier, its_pages] : calls) {
    if (earlier >= number) break;
    if (its_pages.Overlaps(pages)) return true;
  }
  return false;
}

// A MakeResident that is waiting for earlier requests on one buffer's pages.
// Its `wait` does not limit that, unless one of those requests is itself
// waiting for a Residency, which may never end.
struct OrderedWait {
  using GiveUp = std::shared_ptr<const std::function<void()>>;

  uint64_t number = 0;
  Extent pages = {};
  bool written = false;
  // Call it without the SpillTable's lock.
  GiveUp give_up = nullptr;
};

// By the time at which each call's `wait` ends.
using OrderedWaits = std::multimap<Instant, OrderedWait>;

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SPILL_PENDING_CALLS_H_
