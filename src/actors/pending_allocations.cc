#include "actors/pending_allocations.h"

namespace berth::internal {

void PendingAllocations::Add(Entry entry) {
  const uint64_t sequence = entry.sequence;
  sequences_.emplace(entry.request.get(), sequence);
  if (entry.request->deadline)
    deadlines_.emplace(*entry.request->deadline, sequence);
  by_sequence_.emplace(sequence, std::move(entry));
}

bool PendingAllocations::Remove(const AllocateRequest& request) {
  const auto found = sequences_.find(&request);
  if (found == sequences_.end()) return false;
  Take(found->second);
  return true;
}

PendingAllocations::Entry PendingAllocations::Take(uint64_t sequence) {
  Entry entry = std::move(by_sequence_.extract(sequence).mapped());
  sequences_.erase(entry.request.get());
  if (entry.request->deadline)
    deadlines_.erase({*entry.request->deadline, sequence});
  return entry;
}

}  // namespace berth::internal
