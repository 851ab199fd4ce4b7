#ifndef BERTH_MEMORY_HEAP_H_
#define BERTH_MEMORY_HEAP_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "backend/backend.h"
#include "core/worker_pool.h"
#include "memory/range_allocator.h"

namespace berth::internal {

// Suballocates a MemorySource's memory, and caches what is freed. Slow driver
// calls are not made here, but returned as tasks for another thread to run in
// the order given. The owning Pool enforces the capacity. Not thread-safe.
class Heap {
 public:
  using Range = RangeAllocator::Range;

  // A pending allocation that needs new memory from the source. A heap has at
  // most one Growth at a time.
  class Growth {
   public:
    virtual ~Growth() = default;
    // The bytes that a successful Growth adds to reserved_bytes().
    virtual uint64_t new_bytes() const = 0;
    // Calls the driver, and so blocks. The heap may be used meanwhile.
    virtual absl::Status Run() = 0;
    // The memory obtained from the source. Valid once Run has succeeded.
    virtual std::vector<std::span<std::byte>> NewMemory() const = 0;
    // Call exactly one of these after Run: Commit on success, otherwise Abort.
    virtual Range Commit() = 0;
    virtual void Abort() = 0;
  };

  // Returns all memory to the source, and so blocks.
  virtual ~Heap() = default;

  // The granularity of reserved_bytes().
  virtual uint64_t unit_bytes() const = 0;
  // The memory obtained from the source, whether in use or cached.
  virtual uint64_t reserved_bytes() const = 0;
  // The part of reserved_bytes() that Evict can return to the source.
  virtual uint64_t idle_bytes() const = 0;
  // The number of pages or slabs that make up reserved_bytes().
  virtual uint64_t segments() const = 0;
  // The size of the largest free range within the reserved memory.
  virtual uint64_t LargestFreeRange() const = 0;
  virtual bool Contains(uint64_t address) const = 0;

  // Allocates from memory that is already reserved, without calling the driver.
  virtual std::optional<Range> TryAllocate(uint64_t bytes,
                                           uint64_t alignment) = 0;
  // Plans a Growth. Null if the memory in use would rise by over `room` bytes.
  virtual std::unique_ptr<Growth> Grow(uint64_t bytes, uint64_t alignment,
                                       uint64_t room) = 0;
  virtual void Free(const Range& range) = 0;

  // Removes at least `bytes` of idle memory, or all of it, from the heap. The
  // returned task frees that memory in the driver.
  virtual Task Evict(uint64_t bytes) = 0;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_HEAP_H_
