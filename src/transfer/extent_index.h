#ifndef BERTH_TRANSFER_EXTENT_INDEX_H_
#define BERTH_TRANSFER_EXTENT_INDEX_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "transfer/extent.h"

namespace berth::internal {

// Finds the extents that overlap a given one. Extents of like size share a
// level, where each is hashed by the grid cell that it starts in; cells are at
// least as long as the extents. Among copies of like size every operation takes
// constant time and allocates nothing, where a tree would cost more than the
// rest of a small copy together. Not thread-safe.
class ExtentIndex {
 public:
  // Lives in its owner, and must not move while it is in an index.
  class Entry {
   public:
    Extent extent;
    bool indexed() const { return link_ != nullptr; }

   private:
    friend class ExtentIndex;

    Entry* next_ = nullptr;
    // What points to this.
    Entry** link_ = nullptr;
  };

  // The extent is not empty.
  void Insert(Entry& entry);
  void Erase(Entry& entry);

  // Calls `visit(Entry&)` once for each overlap. It may erase that entry.
  template <typename Visit>
  void ForEachOverlap(Extent extent, Visit visit) {
    for (uint32_t left = used_levels_; left != 0; left &= left - 1) {
      const int number = std::countr_zero(left);
      if (levels_[number].hull.Overlaps(extent)) Search(number, extent, visit);
    }
  }

 private:
  // Cells of 16 bytes, 64, 256 and so on.
  static constexpr int kLevels = 30;
  static constexpr int ShiftOf(int level) { return 4 + 2 * level; }
  static int LevelOf(Extent extent);

  struct Level {
    std::vector<Entry*> buckets;
    size_t size = 0;
    // Covers every entry. It shrinks only when the level empties.
    Extent hull;

    Entry*& BucketOf(uint64_t cell) {
      constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
      return buckets[(cell * kGoldenRatio >> 32) & (buckets.size() - 1)];
    }
  };

  static void Link(Entry& entry, Entry*& bucket);
  static void Rehash(Level& level, int shift);

  template <typename Visit>
  static void Walk(Entry* entry, Extent extent, Visit visit) {
    while (entry != nullptr) {
      Entry* const next = entry->next_;
      if (entry->extent.Overlaps(extent)) visit(*entry);
      entry = next;
    }
  }

  template <typename Visit>
  void Search(int number, Extent extent, Visit& visit) {
    Level& level = levels_[number];
    const int shift = ShiftOf(number);
    // An entry that starts in the cell before can reach into this one.
    const uint64_t own = extent.begin >> shift;
    const uint64_t first = own == 0 ? 0 : own - 1;
    const uint64_t last = (extent.end - 1) >> shift;
    if (last - first >= level.buckets.size()) {
      for (Entry* bucket : level.buckets) Walk(bucket, extent, visit);
      return;
    }
    for (uint64_t cell = first; cell <= last; ++cell) {
      Walk(level.BucketOf(cell), extent, [&](Entry& entry) {
        if (entry.extent.begin >> shift == cell) visit(entry);
      });
    }
  }

  uint32_t used_levels_ = 0;
  std::array<Level, kLevels> levels_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_EXTENT_INDEX_H_
