#ifndef BERTH_ALLOCATORS_PENDING_FREES_H_
#define BERTH_ALLOCATORS_PENDING_FREES_H_

#include <cstdint>
#include <list>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "backend/backend.h"
#include "memory/range_allocator.h"

namespace berth::internal {

// Ranges that become free when a stream reaches a fence. Fences complete in
// stream order, so only each stream's oldest fence is polled. Not thread-safe.
class PendingFrees {
 public:
  // A stream's handle and, for a default stream, its device's ordinal.
  using StreamId = std::pair<uintptr_t, int32_t>;

  bool empty() const { return queues_.empty(); }

  // How many frees have ever been added.
  uint64_t added() const { return added_; }
  // Whether any of the first `count` frees that were added is still pending.
  bool HasAnyOfFirst(uint64_t count) const;
  // The first non-fatal error from querying a fence. That free stays pending.
  const absl::Status& error() const { return error_; }

  void Add(StreamId stream, std::unique_ptr<Fence> fence,
           RangeAllocator::Id range);

  // Frees the ranges whose fences have passed, stream by stream. After each
  // stream that freed a range, stops early if `is_enough` returns true.
  void Collect(RangeAllocator& ranges, absl::FunctionRef<bool()> is_enough);

 private:
  struct Pending {
    std::unique_ptr<Fence> fence;
    RangeAllocator::Id range;
    // The value of added() before this free.
    uint64_t number;
  };
  struct Queue {
    StreamId stream;
    // The stream's pending frees, oldest first. Never empty.
    std::list<Pending> frees;
  };

  // One queue per stream. A queue whose oldest fence is pending is polled last.
  std::list<Queue> queues_;
  absl::flat_hash_map<StreamId, std::list<Queue>::iterator> queue_of_;
  uint64_t added_ = 0;
  absl::Status error_;
};

}  // namespace berth::internal

#endif  // BERTH_ALLOCATORS_PENDING_FREES_H_
