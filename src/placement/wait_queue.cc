#include "placement/wait_queue.h"

namespace berth::internal {

void WaitQueue::Add(Claim& claim) {
  by_age_[claim.number] = &claim;
  by_deadline_[{*claim.deadline, claim.number}] = &claim;
  by_size_[Slot(claim.only_device)][{claim.bytes, claim.number}] = &claim;
}

void WaitQueue::Remove(const Claim& claim) {
  by_age_.erase(claim.number);
  by_deadline_.erase({*claim.deadline, claim.number});
  by_size_[Slot(claim.only_device)].erase({claim.bytes, claim.number});
}

}  // namespace berth::internal
