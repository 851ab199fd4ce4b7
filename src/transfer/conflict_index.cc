#include "transfer/conflict_index.h"

#include <algorithm>

namespace berth::internal {

ConflictIndex::Entry* ConflictIndex::SkipFalseOverlaps(Entry* entry,
                                                       Extent extent,
                                                       uint64_t before) {
  // Index a list's pieces after this many scans; a scan costs a tenth as much.
  constexpr int kMostScans = 3;
  while (entry != nullptr) {
    Access& access = *entry->access;
    if (entry != &access.hull_ || access.scattered_.empty()) break;
    if (access.scans_++ == kMostScans) {
      IndexPieces(access);
    } else if (HasPieceIn(access, extent)) {
      break;
    } else {
      before = entry->serial;
    }
    entry = static_cast<Entry*>(IndexOf(access).Latest(extent, before));
  }
  return entry;
}

ConflictIndex::Access* ConflictIndex::FindAmongMany(
    Side side, Extent extent, uint64_t before,
    absl::FunctionRef<bool(Access&)> proceed) {
  for (size_t count = 16;; count *= 4) {
    candidates_.clear();
    writes_.CollectLatest(extent, before, count, candidates_);
    if (side == Side::kWritten)
      reads_.CollectLatest(extent, before, count, candidates_);
    std::ranges::sort(candidates_, ExtentTree::IsLater);
    for (ExtentTree::Node* candidate : candidates_) {
      // A copy can have several entries. Pass it to the callback only once.
      if (candidate->serial >= before) continue;
      Access& access = *static_cast<Entry*>(candidate)->access;
      if (candidate == &access.hull_ && !access.scattered_.empty() &&
          !HasPieceIn(access, extent))
        continue;
      if (!proceed(access)) return &access;
      before = candidate->serial;
    }
    if (candidates_.size() < count) return nullptr;
    // The last candidate's copy may have entries beyond the `count` collected.
    before = std::min(before, candidates_.back()->serial + 1);
  }
}

bool ConflictIndex::HasPieceIn(const Access& access, Extent extent) {
  return std::ranges::any_of(access.scattered_, [&](const Piece& piece) {
    return ExtentOf(piece, access.side_).Overlaps(extent);
  });
}

void ConflictIndex::IndexPieces(Access& access) {
  ExtentIndex& index = IndexOf(access);
  index.Erase(access.hull_);
  access.entries_.reserve(access.scattered_.size());
  for (const Piece& piece : access.scattered_) {
    Entry& entry = access.entries_.emplace_back();
    entry.extent = ExtentOf(piece, access.side_);
    entry.serial = access.hull_.serial;
    entry.access = &access;
    index.Insert(entry);
  }
}

void ConflictIndex::RemovePieces(Access& access) {
  ExtentIndex& index = IndexOf(access);
  for (Entry& entry : access.entries_) index.Erase(entry);
  access.entries_ = std::vector<Entry>();
}

}  // namespace berth::internal
