#ifndef BERTH_MEMORY_RANGE_ALLOCATOR_H_
#define BERTH_MEMORY_RANGE_ALLOCATOR_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"

namespace berth::internal {

// Allocates ranges from regions of addresses, and never touches the memory.
// Free ranges are kept in bins 1/64 apart in size, found through two bitmaps
// (TLSF), which is close to best fit in constant time. Allocation fails only if
// no free range fits. Not thread-safe.
class RangeAllocator {
 public:
  // Addresses and sizes are multiples of this.
  static constexpr uint64_t kQuantum = 256;
  // Regions and requests are smaller than this.
  static constexpr uint64_t kMaxBytes = uint64_t{1} << 48;

  using Id = uint32_t;
  struct Range {
    uint64_t address = 0;
    uint64_t bytes = 0;
    Id id = 0;
  };

  RangeAllocator() { bins_.fill(kNone); }

  // Adds free addresses. No range ever spans two regions, even adjacent ones.
  Id AddRegion(uint64_t address, uint64_t bytes);
  bool IsUnused(Id region) const {
    return nodes_[region].free && nodes_[region].above == kNone;
  }
  // The region must be unused.
  void RemoveRegion(Id region);

  // `bytes` is not 0, and is rounded up. `alignment` is a power of two.
  std::optional<Range> Allocate(uint64_t bytes, uint64_t alignment);
  void Free(Id id);

  // The largest `usable(address, bytes)` of any free range; `usable` returns at
  // most `bytes`. With many similar ranges the result may be 1/64 too low.
  uint64_t LargestFree(
      absl::FunctionRef<uint64_t(uint64_t, uint64_t)> usable) const;

 private:
  static constexpr Id kNone = ~Id{0};
  static constexpr size_t kBinsPerLevel = 64;
  static constexpr size_t kLevels = 36;
  static constexpr size_t kBins = kLevels * kBinsPerLevel;

  // A range, used or free. In a merge or a split the lower part keeps the node,
  // so the ID of a region's first node can identify the region.
  struct Node {
    uint64_t address = 0;
    uint64_t bytes = 0;
    // Neighbours in the region.
    Id below = kNone;
    Id above = kNone;
    // Neighbours in the bin.
    Id previous = kNone;
    Id next = kNone;
    bool free = false;
  };

  static size_t BinOf(uint64_t bytes);
  // The first bin from `bin` on that has a range, or kBins.
  size_t FilledBinFrom(size_t bin) const;
  Id Find(uint64_t bytes, uint64_t alignment) const;
  Id BestIn(size_t bin, uint64_t bytes, uint64_t alignment, size_t tries) const;

  Id NewNode();
  void AddToBin(Id id);
  void RemoveFromBin(Id id);
  // Splits a range after `lower_bytes`, and returns the upper part.
  Id Split(Id id, uint64_t lower_bytes);
  void AbsorbAbove(Id id);

  std::vector<Node> nodes_;
  std::vector<Id> spare_nodes_;
  uint64_t filled_levels_ = 0;
  std::array<uint64_t, kLevels> filled_bins_ = {};
  std::array<Id, kBins> bins_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_RANGE_ALLOCATOR_H_
