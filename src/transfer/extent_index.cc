#include "transfer/extent_index.h"

#include <algorithm>
#include <utility>

namespace berth::internal {

int ExtentIndex::LevelOf(Extent extent) {
  const auto shift = static_cast<int>(std::bit_width(extent.bytes() - 1));
  return (std::max(shift, ShiftOf(0)) - ShiftOf(0) + 1) / 2;
}

void ExtentIndex::Insert(Entry& entry) {
  const int number = LevelOf(entry.extent);
  Level& level = levels_[number];
  if (level.size++ == 0) {
    used_levels_ |= 1U << number;
    level.hull = entry.extent;
  }
  level.hull = {std::min(level.hull.begin, entry.extent.begin),
                std::max(level.hull.end, entry.extent.end)};
  if (2 * level.size > level.buckets.size()) Rehash(level, ShiftOf(number));
  Link(entry, level.BucketOf(entry.extent.begin >> ShiftOf(number)));
}

void ExtentIndex::Erase(Entry& entry) {
  *entry.link_ = entry.next_;
  if (entry.next_ != nullptr) entry.next_->link_ = entry.link_;
  entry.link_ = nullptr;

  const int number = LevelOf(entry.extent);
  Level& level = levels_[number];
  if (--level.size != 0) return;
  used_levels_ &= ~(1U << number);
  // A long extent scans every bucket, so a rare flood must not leave many.
  constexpr size_t kMostBucketsKept = 8192;
  if (level.buckets.size() > kMostBucketsKept) level = {};
}

void ExtentIndex::Link(Entry& entry, Entry*& bucket) {
  entry.next_ = bucket;
  entry.link_ = &bucket;
  if (bucket != nullptr) bucket->link_ = &entry.next_;
  bucket = &entry;
}

void ExtentIndex::Rehash(Level& level, int shift) {
  const std::vector<Entry*> old = std::exchange(
      level.buckets, std::vector<Entry*>(std::bit_ceil(4 * level.size)));
  for (Entry* entry : old) {
    while (entry != nullptr) {
      Entry* const next = entry->next_;
      Link(*entry, level.BucketOf(entry->extent.begin >> shift));
      entry = next;
    }
  }
}

}  // namespace berth::internal
