#ifndef BERTH_TRANSFER_EXTENT_INDEX_H_
#define BERTH_TRANSFER_EXTENT_INDEX_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/extent.h"
#include "transfer/extent_tree.h"

namespace berth::internal {

// Finds the latest extent that overlaps a given one. Not thread-safe.
//
// A tree operation would cost more than all the rest of a small copy. So the
// address space is cut into *cells* of about the first extent's size, and
// extents of that size go in a hash table keyed by their first cell. Other
// sizes go in an ExtentTree. If a table search gets long, all entries move to
// the tree for good.
class ExtentIndex {
 public:
  // Owned by the caller, and must not move while in an index.
  class Entry : public ExtentTree::Node {
   private:
    friend class ExtentIndex;

    Entry* next_ = nullptr;
    // The pointer to this entry in its hash chain. Null if it is in the tree.
    Entry** link_ = nullptr;
  };

  bool empty() const { return size_ == 0 && tree_.empty(); }

  // The entry's extent must not be empty.
  void Insert(Entry& entry) {
    const Extent extent = entry.extent;
    if (size_ == 0) {
      cell_shift_ = static_cast<int>(std::bit_width(extent.bytes() - 1));
      hull_ = extent;
      straddles_ = false;
    } else if (!SuitsCells(extent.bytes())) {
      return InsertInTree(entry);
    }
    hull_ = {std::min(hull_.begin, extent.begin),
             std::max(hull_.end, extent.end)};
    straddles_ |= CellOf(extent.begin) != CellOf(extent.end - 1);
    if (2 * ++size_ > bucket_count_) Grow();
    Link(entry);
  }

  // Bypasses the table, for an atypical extent that must not size the cells.
  void InsertInTree(Entry& entry) {
    entry.link_ = nullptr;
    tree_.Insert(entry);
  }

  void Erase(Entry& entry) {
    if (entry.link_ == nullptr) return tree_.Erase(entry);
    *entry.link_ = entry.next_;
    if (entry.next_ != nullptr) entry.next_->link_ = entry.link_;
    if (--size_ != 0) return;
    hull_ = {};
    if (bucket_count_ > kMostBucketsKept) Resize(kFewestBuckets);
  }

  // Of the entries that overlap `extent` and have a serial below `before`, the
  // one with the highest serial. Null if there is none.
  Entry* Latest(Extent extent, uint64_t before) {
    Entry* const found =
        hull_.Overlaps(extent) ? SearchTable(extent, before) : nullptr;
    return tree_.empty()
               ? found
               : static_cast<Entry*>(tree_.Latest(extent, before, found));
  }

  // See ExtentTree::CollectLatest.
  void CollectLatest(Extent extent, uint64_t before, size_t count,
                     std::vector<ExtentTree::Node*>& latest) {
    if (hull_.Overlaps(extent)) MoveTableToTree();
    tree_.CollectLatest(extent, before, count, latest);
  }

  // Whether Latest is sure to visit few entries, or at most `most` of them.
  bool IsQuickToSearch(Extent extent, uint64_t before, size_t most) const {
    return (size_ <= most || !hull_.Overlaps(extent)) &&
           (tree_.size() <= most || tree_.highest_serial() < before);
  }

 private:
  static constexpr size_t kFewestBuckets = 16;
  // Caps the memory that stays allocated after a burst of requests.
  static constexpr size_t kMostBucketsKept = size_t{1} << 16;

  uint64_t CellOf(uintptr_t address) const { return address >> cell_shift_; }
  // Whether `bytes` is between 1/4 cell and one cell, so chains stay short.
  bool SuitsCells(uint64_t bytes) const {
    return CellOf(bytes - 1) == 0 && CellOf(4 * bytes) != 0;
  }
  Entry*& BucketOf(uint64_t cell) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return buckets_[(cell * kGoldenRatio >> 32) & (bucket_count_ - 1)];
  }
  void Link(Entry& entry) {
    Entry*& bucket = BucketOf(CellOf(entry.extent.begin));
    entry.next_ = bucket;
    entry.link_ = &bucket;
    if (bucket != nullptr) bucket->link_ = &entry.next_;
    bucket = &entry;
  }

  Entry* SearchTable(Extent extent, uint64_t before);
  void Grow();
  void MoveTableToTree();
  // Resets the table to `buckets` empty buckets. Returns its entries as a list.
  Entry* Resize(size_t buckets);

  std::vector<Entry*> buckets_;
  size_t bucket_count_ = 0;
  size_t size_ = 0;
  int cell_shift_ = 0;
  // Whether an entry may reach into the cell after its own.
  bool straddles_ = false;
  // Covers every entry of the table. It shrinks only when the table empties.
  Extent hull_;

  ExtentTree tree_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_EXTENT_INDEX_H_
