#include "actors/allocation_queue.h"

namespace berth::internal {

void AllocationQueue::Add(Entry entry) {
  const uint64_t turn = entry.turn;
  turns_.emplace(entry.request.get(), turn);
  if (entry.request->deadline)
    deadlines_.emplace(*entry.request->deadline, turn);
  by_turn_.emplace(turn, std::move(entry));
}

bool AllocationQueue::Remove(const AllocateRequest& request) {
  const auto found = turns_.find(&request);
  if (found == turns_.end()) return false;
  Take(found->second);
  return true;
}

AllocationQueue::Entry AllocationQueue::Take(uint64_t turn) {
  Entry entry = std::move(by_turn_.extract(turn).mapped());
  turns_.erase(entry.request.get());
  if (entry.request->deadline)
    deadlines_.erase({*entry.request->deadline, turn});
  return entry;
}

}  // namespace berth::internal
