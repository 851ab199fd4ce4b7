#include "transfer/extent_index.h"

#include <utility>

namespace berth::internal {

ExtentIndex::Entry* ExtentIndex::SearchTable(Extent extent, uint64_t before) {
  // The limit on cells plus entries visited. Beyond it, the tree is cheaper.
  constexpr int kMostVisits = 32;
  uint64_t cell = CellOf(std::max(extent.begin, hull_.begin));
  if (straddles_ && cell != 0) --cell;
  const uint64_t last = CellOf(std::min(extent.end, hull_.end) - 1);
  Entry* best = nullptr;
  for (int visits = 0; visits < kMostVisits; ++visits, ++cell) {
    Entry* entry = BucketOf(cell);
    for (; entry != nullptr && visits < kMostVisits; ++visits) {
      if (entry->extent.Overlaps(extent) && entry->serial < before &&
          (best == nullptr || entry->serial > best->serial)) {
        best = entry;
      }
      entry = entry->next_;
    }
    if (entry == nullptr && cell == last) return best;
  }
  MoveTableToTree();
  return nullptr;
}

void ExtentIndex::Grow() {
  Entry* entry = Resize(std::max(kFewestBuckets, 4 * bucket_count_));
  while (entry != nullptr) Link(*std::exchange(entry, entry->next_));
}

// Also shrinks the hash table, so that the next call scans few buckets.
void ExtentIndex::MoveTableToTree() {
  Entry* entry = Resize(kFewestBuckets);
  for (; entry != nullptr; entry = entry->next_) InsertInTree(*entry);
  size_ = 0;
  hull_ = {};
}

ExtentIndex::Entry* ExtentIndex::Resize(size_t buckets) {
  Entry* all = nullptr;
  for (Entry* entry : buckets_) {
    while (entry != nullptr) {
      Entry* const next = std::exchange(entry->next_, all);
      all = std::exchange(entry, next);
    }
  }
  if (bucket_count_ > kMostBucketsKept) buckets_ = std::vector<Entry*>();
  buckets_.assign(buckets, nullptr);
  bucket_count_ = buckets;
  return all;
}

}  // namespace berth::internal
