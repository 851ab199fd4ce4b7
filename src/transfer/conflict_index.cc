#include "transfer/conflict_index.h"

#include <algorithm>

namespace berth::internal {

ConflictIndex::Entry* ConflictIndex::Confirm(Entry* entry, Extent extent,
                                             uint64_t before) {
  // A scan costs a tenth of what indexing the pieces does.
  constexpr int kMostScans = 3;
  while (entry != nullptr) {
    Access& access = *entry->access;
    if (entry != &access.hull_ || access.scattered_.empty()) break;
    if (access.scans_++ == kMostScans) {
      IndexPieces(access);
    } else if (std::ranges::any_of(access.scattered_, [&](const Piece& piece) {
                 return ExtentOf(piece, access.side_).Overlaps(extent);
               })) {
      break;
    } else {
      before = entry->serial;
    }
    entry = static_cast<Entry*>(IndexOf(access).Latest(extent, before));
  }
  return entry;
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
