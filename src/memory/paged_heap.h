#ifndef BERTH_MEMORY_PAGED_HEAP_H_
#define BERTH_MEMORY_PAGED_HEAP_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "memory/heap.h"

namespace berth::internal {

// A simulated source whose addresses are never mapped, so that `ulimit -v` does
// not apply to its heap.
class ModelSource : public MemorySource {};

// A heap in a virtual address range several times its capacity, with pages
// mapped only under buffers. Holes cost addresses and not memory, so
// fragmentation wastes at most two pages per live buffer.
class PagedHeap final : public Heap {
 public:
  static absl::StatusOr<std::unique_ptr<Heap>> Create(MemorySource& source,
                                                      uint64_t capacity);

  PagedHeap(std::unique_ptr<PageRange> reservation, uint64_t page_bytes);
  ~PagedHeap() override;

  uint64_t unit_bytes() const override { return uint64_t{1} << page_shift_; }
  uint64_t reserved_bytes() const override { return mapped_ << page_shift_; }
  uint64_t idle_bytes() const override { return idle_ << page_shift_; }
  uint64_t segments() const override { return mapped_; }
  uint64_t LargestFreeRange() const override;
  bool Contains(uint64_t address) const override;

  std::optional<Range> TryAllocate(uint64_t bytes, uint64_t alignment) override;
  std::unique_ptr<Growth> Grow(uint64_t bytes, uint64_t alignment,
                               uint64_t room) override;
  // The least `room` with which Grow succeeds, if there are addresses left.
  uint64_t RoomToGrow(uint64_t bytes, uint64_t alignment);
  void Free(const Range& range) override;
  Task Evict(uint64_t bytes) override;

 private:
  class PageGrowth;

  struct Page {
    // The number of live ranges that overlap the page.
    uint32_t users = 0;
    bool mapped = false;
  };
  struct PageRun {
    size_t first = 0;
    size_t count = 0;
  };

  PageRun RunOf(const Range& range) const;
  std::span<Page> PagesOf(const Range& range);
  // Allocates a range, unless the pages newly put in use exceed `room` bytes.
  std::optional<Range> Place(uint64_t bytes, uint64_t alignment, uint64_t room);
  uint64_t UnusedBytesUnder(const Range& range);
  void Use(const Range& range);

  const std::unique_ptr<PageRange> reservation_;
  const int page_shift_;
  RangeAllocator ranges_;
  std::vector<Page> pages_;
  // No page at or above this index is mapped.
  size_t mapped_end_ = 0;
  uint64_t mapped_ = 0;
  // The number of mapped pages with no user.
  uint64_t idle_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_PAGED_HEAP_H_
