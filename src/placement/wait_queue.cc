#include "placement/wait_queue.h"

#include <algorithm>
#include <bit>

namespace berth::internal {

void WaitQueue::Add(Claim& claim) {
  ByRank& line = lines_[KindOf(claim)];
  if (line.empty() || claim.rank() < line.begin()->first) {
    if (!line.empty()) heads_.erase(line.begin()->first);
    heads_.emplace(claim.rank(), &claim);
  }
  line.emplace(claim.rank(), &claim);
  by_deadline_[{*claim.deadline, claim.number}] = &claim;
}

void WaitQueue::Remove(const Claim& claim) {
  const auto line = lines_.find(KindOf(claim));
  line->second.erase(claim.rank());
  const bool was_head = heads_.erase(claim.rank()) != 0;
  if (line->second.empty()) {
    lines_.erase(line);
  } else if (was_head) {
    heads_.insert(*line->second.begin());
  }
  by_deadline_.erase({*claim.deadline, claim.number});
}

WaitQueue::Kind WaitQueue::KindOf(const Claim& claim) {
  // The three leading bits, so sizes in a line are within a quarter of another.
  const uint64_t largest =
      *std::max_element(claim.parts.begin(), claim.parts.end());
  const uint64_t need = claim.NeedFor(largest);
  const int dropped = std::max(static_cast<int>(std::bit_width(need)) - 3, 0);
  const bool has_quota = claim.tenant != nullptr && claim.tenant->quota_bytes;
  return {need >> dropped << dropped,
          claim.parts.size(),
          claim.linked,
          has_quota ? claim.tenant.get() : nullptr,
          claim.min_compute_capability,
          claim.devices};
}

}  // namespace berth::internal
