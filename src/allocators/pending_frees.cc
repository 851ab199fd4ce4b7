#include "allocators/pending_frees.h"

#include <algorithm>
#include <cstddef>

namespace berth::internal {

void PendingFrees::Add(StreamId stream, std::unique_ptr<Fence> fence,
                       RangeAllocator::Id range) {
  const auto [entry, is_new] = queue_of_.try_emplace(stream);
  if (is_new) entry->second = queues_.insert(queues_.begin(), {stream, {}});
  entry->second->frees.push_back({std::move(fence), range, added_++});
}

bool PendingFrees::HasAnyOfFirst(uint64_t count) const {
  return std::ranges::any_of(queues_, [count](const Queue& queue) {
    return queue.frees.front().number < count;
  });
}

void PendingFrees::Collect(RangeAllocator& ranges,
                           absl::FunctionRef<bool()> is_enough) {
  for (size_t left = queues_.size(); left > 0; --left) {
    std::list<Pending>& frees = queues_.front().frees;
    const size_t before = frees.size();
    while (!frees.empty()) {
      const absl::StatusOr<bool> passed = HasPassed(*frees.front().fence);
      if (!HasStopped(passed)) {
        error_.Update(passed.status());
        break;
      }
      ranges.Free(frees.front().range);
      frees.pop_front();
    }
    const bool is_done = frees.size() < before && is_enough();
    if (frees.empty()) {
      queue_of_.erase(queues_.front().stream);
      queues_.pop_front();
    } else if (!is_done) {
      queues_.splice(queues_.end(), queues_, queues_.begin());
    }
    if (is_done) return;
  }
}

}  // namespace berth::internal
