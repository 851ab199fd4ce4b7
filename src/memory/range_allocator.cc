#include "memory/range_allocator.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

constexpr uint64_t Bit(size_t index) { return uint64_t{1} << index; }

}  // namespace

RangeAllocator::Id RangeAllocator::AddRegion(uint64_t address, uint64_t bytes) {
  BERTH_CHECK(address % kQuantum == 0 && bytes % kQuantum == 0);
  BERTH_CHECK(bytes != 0 && bytes < kMaxBytes);
  const Id id = NewNode();
  nodes_[id] = {.address = address, .bytes = bytes};
  AddToBin(id);
  return id;
}

void RangeAllocator::RemoveRegion(Id region) {
  BERTH_CHECK(IsUnused(region));
  RemoveFromBin(region);
  spare_nodes_.push_back(region);
}

std::optional<RangeAllocator::Range> RangeAllocator::Allocate(
    uint64_t bytes, uint64_t alignment) {
  if (bytes >= kMaxBytes || alignment >= kMaxBytes) return std::nullopt;
  bytes = RoundUp(bytes, kQuantum);
  Id id = Find(bytes, alignment);
  if (id == kNone) return std::nullopt;

  RemoveFromBin(id);
  const uint64_t address = RoundUp(nodes_[id].address, alignment);
  if (address != nodes_[id].address) {
    const Id padding = id;
    id = Split(padding, address - nodes_[padding].address);
    AddToBin(padding);
  }
  if (nodes_[id].bytes > bytes) AddToBin(Split(id, bytes));
  return Range{address, bytes, id};
}

void RangeAllocator::Free(Id id) {
  BERTH_CHECK(!nodes_[id].free);
  if (const Id above = nodes_[id].above; above != kNone && nodes_[above].free) {
    RemoveFromBin(above);
    AbsorbAbove(id);
  }
  if (const Id below = nodes_[id].below; below != kNone && nodes_[below].free) {
    RemoveFromBin(below);
    AbsorbAbove(below);
    id = below;
  }
  AddToBin(id);
}

uint64_t RangeAllocator::LargestFree(
    absl::FunctionRef<uint64_t(uint64_t, uint64_t)> usable) const {
  uint64_t largest = 0;
  for (size_t bin = kBins; bin-- > BinOf(largest);) {
    int near_ties_left = 64;
    for (Id id = bins_[bin]; id != kNone && near_ties_left > 0;
         id = nodes_[id].next) {
      largest = std::max(largest, usable(nodes_[id].address, nodes_[id].bytes));
      if (BinOf(largest) == bin) --near_ties_left;
    }
  }
  return largest;
}

// The bin index is like a float: an exponent, and six bits of fraction.
inline size_t RangeAllocator::BinOf(uint64_t bytes) {
  const uint64_t quanta = bytes / kQuantum;
  if (quanta < kBinsPerLevel) return quanta;
  const size_t shift = std::bit_width(quanta / kBinsPerLevel) - 1;
  return shift * kBinsPerLevel + (quanta >> shift);
}

inline size_t RangeAllocator::FilledBinFrom(size_t bin) const {
  size_t level = bin / kBinsPerLevel;
  if (level >= kLevels) return kBins;
  uint64_t bins = filled_bins_[level] & ~(Bit(bin % kBinsPerLevel) - 1);
  if (bins == 0) {
    const uint64_t levels = filled_levels_ & ~(Bit(level + 1) - 1);
    if (levels == 0) return kBins;
    level = std::countr_zero(levels);
    bins = filled_bins_[level];
  }
  return level * kBinsPerLevel + std::countr_zero(bins);
}

inline RangeAllocator::Id RangeAllocator::Find(uint64_t bytes,
                                               uint64_t alignment) const {
  // Try the bin for the request's size first. Some ranges there are too small,
  // but a hole left by a freed buffer of the same size would be in that bin.
  constexpr size_t kQuickTries = 4;
  const size_t own = BinOf(bytes);
  if (const Id id = BestIn(own, bytes, alignment, kQuickTries); id != kNone) {
    return id;
  }
  size_t bin = FilledBinFrom(own + 1);
  if (bin != kBins && alignment > kQuantum &&
      BestIn(bin, bytes, alignment, 1) == kNone) {
    bin = FilledBinFrom(BinOf(bytes + alignment) + 1);
  }
  if (bin != kBins) return bins_[bin];

  // No bin is sure to fit, so scan every range that might.
  for (bin = FilledBinFrom(own); bin != kBins; bin = FilledBinFrom(bin + 1)) {
    const Id id =
        BestIn(bin, bytes, alignment, std::numeric_limits<size_t>::max());
    if (id != kNone) return id;
  }
  return kNone;
}

inline RangeAllocator::Id RangeAllocator::BestIn(size_t bin, uint64_t bytes,
                                                 uint64_t alignment,
                                                 size_t tries) const {
  Id best = kNone;
  for (Id id = bins_[bin]; id != kNone && tries-- > 0; id = nodes_[id].next) {
    const Node& node = nodes_[id];
    if (RoundUp(node.address, alignment) + bytes > node.address + node.bytes) {
      continue;
    }
    if (node.bytes == bytes) return id;
    if (best == kNone || node.bytes < nodes_[best].bytes) best = id;
  }
  return best;
}

inline RangeAllocator::Id RangeAllocator::NewNode() {
  if (spare_nodes_.empty()) {
    nodes_.emplace_back();
    return static_cast<Id>(nodes_.size() - 1);
  }
  const Id id = spare_nodes_.back();
  spare_nodes_.pop_back();
  return id;
}

inline void RangeAllocator::AddToBin(Id id) {
  Node& node = nodes_[id];
  const size_t bin = BinOf(node.bytes);
  node.free = true;
  node.previous = kNone;
  node.next = bins_[bin];
  if (node.next != kNone) nodes_[node.next].previous = id;
  bins_[bin] = id;
  filled_bins_[bin / kBinsPerLevel] |= Bit(bin % kBinsPerLevel);
  filled_levels_ |= Bit(bin / kBinsPerLevel);
}

inline void RangeAllocator::RemoveFromBin(Id id) {
  Node& node = nodes_[id];
  node.free = false;
  if (node.next != kNone) nodes_[node.next].previous = node.previous;
  if (node.previous != kNone) {
    nodes_[node.previous].next = node.next;
    return;
  }
  const size_t bin = BinOf(node.bytes);
  bins_[bin] = node.next;
  if (node.next != kNone) return;
  const size_t level = bin / kBinsPerLevel;
  filled_bins_[level] &= ~Bit(bin % kBinsPerLevel);
  if (filled_bins_[level] == 0) filled_levels_ &= ~Bit(level);
}

inline RangeAllocator::Id RangeAllocator::Split(Id id, uint64_t lower_bytes) {
  const Id upper = NewNode();
  Node& lower = nodes_[id];
  nodes_[upper] = {.address = lower.address + lower_bytes,
                   .bytes = lower.bytes - lower_bytes,
                   .below = id,
                   .above = lower.above};
  if (lower.above != kNone) nodes_[lower.above].below = upper;
  lower.above = upper;
  lower.bytes = lower_bytes;
  return upper;
}

inline void RangeAllocator::AbsorbAbove(Id id) {
  Node& node = nodes_[id];
  const Id absorbed = node.above;
  node.bytes += nodes_[absorbed].bytes;
  node.above = nodes_[absorbed].above;
  if (node.above != kNone) nodes_[node.above].below = id;
  // Mark the absorbed node as free, so that Free detects a double free.
  nodes_[absorbed].free = true;
  spare_nodes_.push_back(absorbed);
}

}  // namespace berth::internal
