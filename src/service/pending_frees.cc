#include "service/pending_frees.h"

#include <cstddef>

namespace berth::internal {

void PendingFrees::Add(StreamId stream, std::unique_ptr<Fence> fence,
                       RangeAllocator::Id range) {
  const auto [entry, is_new] = queue_of_.try_emplace(stream);
  if (is_new) entry->second = queues_.insert(queues_.begin(), {stream, {}});
  entry->second->frees.push_back({std::move(fence), range});
}

void PendingFrees::Collect(RangeAllocator& ranges,
                           absl::FunctionRef<bool()> is_enough) {
  for (size_t left = queues_.size(); left > 0; --left) {
    std::list<Pending>& frees = queues_.front().frees;
    const size_t before = frees.size();
    // A stream that has failed will not use the memory either.
    while (!frees.empty() && frees.front().fence->Passed().value_or(true)) {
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
