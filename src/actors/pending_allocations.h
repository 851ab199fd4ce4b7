#ifndef BERTH_ACTORS_PENDING_ALLOCATIONS_H_
#define BERTH_ACTORS_PENDING_ALLOCATIONS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "actors/spill/room_request.h"
#include "core/clock.h"
#include "messages/requests.h"

namespace berth::internal {

// The allocations that a pool could not serve from its cache, in order of
// arrival. Cancelling or expiring one takes O(log n). Not thread-safe.
class PendingAllocations {
 public:
  struct Entry {
    // Rises with the order of arrival.
    uint64_t sequence;
    RefPtr<AllocateRequest> request;
    // Whether the driver has already refused this allocation once.
    bool retried = false;
    // The pool's last_drop() when this allocation began to wait. The allocation
    // waits only for buffers whose last handle was destroyed before then.
    std::optional<uint64_t> last_drop = std::nullopt;
    // Whether a Reclaimable had memory to spare just before that.
    bool saw_spare = false;
    // Set once the allocation has asked for pages to be spilled.
    std::unique_ptr<RoomRequest> room = nullptr;
  };

  void Add(Entry entry) {
    const uint64_t sequence = entry.sequence;
    sequences_.emplace(entry.request.get(), sequence);
    if (entry.request->deadline)
      deadlines_.emplace(*entry.request->deadline, sequence);
    by_sequence_.emplace(sequence, std::move(entry));
  }

  // Returns whether the request was queued.
  bool Remove(const AllocateRequest& request) {
    const auto found = sequences_.find(&request);
    if (found == sequences_.end()) return false;
    Take(found->second);
    return true;
  }

  bool empty() const { return by_sequence_.empty(); }
  Instant first_deadline() const {
    return deadlines_.empty() ? kNever : deadlines_.begin()->first;
  }

  // These three need a non-empty queue, and TakeFirstDue an entry's deadline.
  Entry& oldest() { return by_sequence_.begin()->second; }
  Entry TakeOldest() { return Take(by_sequence_.begin()->first); }
  Entry TakeFirstDue() { return Take(deadlines_.begin()->second); }

 private:
  Entry Take(uint64_t sequence) {
    Entry entry = std::move(by_sequence_.extract(sequence).mapped());
    sequences_.erase(entry.request.get());
    if (entry.request->deadline)
      deadlines_.erase({*entry.request->deadline, sequence});
    return entry;
  }

  absl::btree_map<uint64_t, Entry> by_sequence_;
  absl::flat_hash_map<const AllocateRequest*, uint64_t> sequences_;
  // Pairs of deadline and sequence number.
  absl::btree_set<std::pair<Instant, uint64_t>> deadlines_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_PENDING_ALLOCATIONS_H_
