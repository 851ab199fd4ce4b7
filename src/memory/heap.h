#ifndef BERTH_MEMORY_HEAP_H_
#define BERTH_MEMORY_HEAP_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "core/worker_pool.h"
#include "memory/range_allocator.h"

namespace berth::internal {

// Ranges of one source's memory, with a cache of what has been freed. It does
// the bookkeeping and hands out the slow part as work for another thread, which
// must be done in the order given. Not thread-safe.
class Heap {
 public:
  using Range = RangeAllocator::Range;

  // One allocation that needs memory from the source. Only one exists at a
  // time.
  class Growth {
   public:
    virtual ~Growth() = default;
    // What it adds to reserved_bytes() if it succeeds.
    virtual uint64_t new_bytes() const = 0;
    // Blocks. The heap may be used meanwhile.
    virtual absl::Status Run() = 0;
    // Once Run has succeeded: what it got from the source.
    virtual std::vector<std::span<std::byte>> NewMemory() const = 0;
    // Exactly one of these follows: Commit if Run succeeded.
    virtual Range Commit() = 0;
    virtual void Abort() = 0;
  };

  // Over virtual memory if the source has it and can reserve the addresses,
  // else over slabs. `capacity` only sizes the heap; keeping within it is the
  // caller's job.
  static absl::StatusOr<std::unique_ptr<Heap>> Create(
      std::shared_ptr<MemorySource> source, uint64_t capacity);

  // Gives everything back, and so blocks.
  virtual ~Heap() = default;

  // Not OK if it is made of slabs only because that reservation failed.
  const absl::Status& reservation_status() const { return reservation_status_; }

  // What reserved_bytes() moves in.
  virtual uint64_t unit_bytes() const = 0;
  // Taken from the source.
  virtual uint64_t reserved_bytes() const = 0;
  // The part of that which Evict can give back.
  virtual uint64_t idle_bytes() const = 0;
  // The pages or slabs that make up reserved_bytes().
  virtual uint64_t segments() const = 0;
  // The largest range that lies in those and is free.
  virtual uint64_t LargestFreeRange() const = 0;
  // Whether the address is in one of them.
  virtual bool Contains(uint64_t address) const = 0;

  // From memory that the heap has already.
  virtual std::optional<Range> TryAllocate(uint64_t bytes,
                                           uint64_t alignment) = 0;
  // Null if it would add more than `room` to the memory that is not idle.
  virtual std::unique_ptr<Growth> Grow(uint64_t bytes, uint64_t alignment,
                                       uint64_t room) = 0;
  virtual void Free(const Range& range) = 0;

  // Takes at least `bytes` of idle memory, or all there is, off the books. The
  // task gives it back.
  virtual Task Evict(uint64_t bytes) = 0;

 private:
  absl::Status reservation_status_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_HEAP_H_
