#ifndef BERTH_TRANSFER_CONFLICT_INDEX_H_
#define BERTH_TRANSFER_CONFLICT_INDEX_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "berth/internal/piece.h"
#include "core/extent.h"
#include "transfer/extent_index.h"
#include "transfer/extent_tree.h"

namespace berth::internal {

// Indexes the reads and writes of unfinished copies, and finds the earlier
// accesses that conflict with a new one: the two share a byte, and at least one
// writes. Knows nothing of devices, so both CopyEngine and HostAccessIndex use
// this class. Not thread-safe.
//
// A list of scattered pieces starts with one entry, its *hull*: the range from
// its lowest address to its highest. The list gets an entry per piece only once
// other copies keep overlapping the hull, so a lone list has no per-piece cost.
class ConflictIndex {
 public:
  // The bytes that one copy reads, or those that it writes. The caller owns the
  // Access, and must not move it while it is in an index.
  class Access {
   public:
    // `hull` encloses the `side` addresses of `pieces`, which must outlive the
    // access. With fewer than two pieces, all of `hull` is accessed. An empty
    // hull conflicts with nothing. Later copies have a higher `serial`.
    void Set(Side side, Extent hull, std::span<const Piece> pieces,
             uint64_t serial) {
      hull_.extent = hull;
      hull_.serial = serial;
      hull_.access = this;
      scattered_ = pieces.size() > 1 ? pieces : std::span<const Piece>();
      side_ = side;
      scans_ = 0;
    }

   private:
    friend class ConflictIndex;

    struct Entry : ExtentIndex::Entry {
      Access* access = nullptr;
    };

    Entry hull_;
    std::span<const Piece> scattered_;
    // One entry per piece, once the pieces have replaced `hull_` in the index.
    std::vector<Entry> entries_;
    Side side_ = Side::kRead;
    // How often the pieces have been scanned for one that overlaps a search.
    uint8_t scans_ = 0;
  };

  bool empty() const { return reads_.empty() && writes_.empty(); }

  void Add(Access& access) {
    if (access.hull_.extent.empty()) return;
    if (access.scattered_.empty()) return IndexOf(access).Insert(access.hull_);
    IndexOf(access).InsertInTree(access.hull_);
  }
  void Remove(Access& access) {
    if (!access.entries_.empty()) return RemovePieces(access);
    if (!access.hull_.extent.empty()) IndexOf(access).Erase(access.hull_);
  }

  // A cheap filter: if false, which is usual, FindEarlier would find nothing.
  bool MayConflict(const Access& access) {
    return !access.hull_.extent.empty() &&
           (!access.scattered_.empty() ||
            LatestOverlap(access, access.hull_.serial) != nullptr);
  }

  // Finds the first piece of `access` that conflicts with an earlier access for
  // which `ignore(Access&)` is false, and returns the latest such access, or
  // null. Starts at piece `next_piece`, and leaves that at the piece with the
  // conflict, so that a later search can resume there.
  template <typename Ignore>
  Access* FindEarlier(const Access& access, size_t& next_piece, Ignore ignore) {
    if (access.hull_.extent.empty()) return nullptr;
    if (access.scattered_.empty())
      return Find(access, access.hull_.extent, ignore);
    if (next_piece == 0 && HullIsClear(access, ignore)) return nullptr;
    for (; next_piece < access.scattered_.size(); ++next_piece) {
      const Extent piece =
          ExtentOf(access.scattered_[next_piece], access.side_);
      if (Access* found = Find(access, piece, ignore)) return found;
    }
    return nullptr;
  }

  // For each piece from `first_piece` on, calls `visit(Access&)` with the
  // earlier conflicting accesses, latest first, until `visit` returns false.
  template <typename Visit>
  void VisitEarlier(const Access& access, size_t first_piece, Visit visit) {
    if (access.scattered_.empty()) Find(access, access.hull_.extent, visit);
    for (const Piece& piece : access.scattered_.subspan(first_piece))
      Find(access, ExtentOf(piece, access.side_), visit);
  }

 private:
  using Entry = Access::Entry;

  ExtentIndex& IndexOf(const Access& access) {
    return access.side_ == Side::kRead ? reads_ : writes_;
  }

  // The latest entry with a serial below `before` that has a byte in `extent`.
  Entry* Latest(ExtentIndex& index, Extent extent, uint64_t before) {
    auto* const entry = static_cast<Entry*>(index.Latest(extent, before));
    return entry == nullptr ? nullptr
                            : SkipFalseOverlaps(entry, extent, before);
  }

  template <typename Proceed>
  Access* Find(const Access& access, Extent extent, Proceed& proceed) {
    constexpr int kMostSingleSearches = 4;
    uint64_t before = access.hull_.serial;
    for (int search = 0; search < kMostSingleSearches; ++search) {
      Entry* entry = Latest(writes_, extent, before);
      if (access.side_ == Side::kWritten)
        entry = LaterOf(entry, Latest(reads_, extent, before));
      if (entry == nullptr) return nullptr;
      if (!proceed(*entry->access)) return entry->access;
      before = entry->serial;
    }
    return FindAmongMany(access.side_, extent, before, proceed);
  }
  // Continues Find, fetching many entries per search. Fetching one at a time
  // would take O(N^2) for N overlaps whose addresses are in no order.
  Access* FindAmongMany(Side side, Extent extent, uint64_t before,
                        absl::FunctionRef<bool(Access&)> proceed);

  // Whether a few searches over the access's whole range rule out any conflict.
  template <typename Ignore>
  bool HullIsClear(const Access& access, Ignore& ignore) {
    constexpr int kMostSearches = 8;
    uint64_t before = access.hull_.serial;
    // Give up if the hull spans many entries: searching by piece is cheaper.
    const Extent hull = access.hull_.extent;
    const size_t most = kMostSearches * access.scattered_.size();
    if (!writes_.IsQuickToSearch(hull, before + 1, most) ||
        (access.side_ == Side::kWritten &&
         !reads_.IsQuickToSearch(hull, before + 1, most)))
      return false;
    for (int search = 0; search < kMostSearches; ++search) {
      Entry* const entry = LatestOverlap(access, before);
      if (entry == nullptr) return true;
      if (!ignore(*entry->access)) break;
      before = entry->serial;
    }
    return false;
  }

  // The latest entry with serial < `before` that conflicts with `access.hull_`.
  Entry* LatestOverlap(const Access& access, uint64_t before) {
    const Extent hull = access.hull_.extent;
    auto* const write = static_cast<Entry*>(writes_.Latest(hull, before));
    if (access.side_ == Side::kRead) return write;
    return LaterOf(write, static_cast<Entry*>(reads_.Latest(hull, before)));
  }

  static Entry* LaterOf(Entry* a, Entry* b) {
    return a == nullptr || (b != nullptr && b->serial > a->serial) ? b : a;
  }

  // Returns `entry`, unless `entry` covers a scattered list that has no piece
  // in `extent`. In that case, returns the latest earlier entry that overlaps.
  Entry* SkipFalseOverlaps(Entry* entry, Extent extent, uint64_t before);
  static bool HasPieceIn(const Access& access, Extent extent);
  void IndexPieces(Access& access);
  void RemovePieces(Access& access);

  ExtentIndex reads_;
  ExtentIndex writes_;
  // Scratch space for FindAmongMany, kept to avoid reallocating.
  std::vector<ExtentTree::Node*> candidates_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_CONFLICT_INDEX_H_
