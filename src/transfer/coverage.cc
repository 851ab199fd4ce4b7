#include "transfer/coverage.h"

#include <algorithm>
#include <bit>

namespace berth::internal {

namespace {

// Shifts if `block_bytes` is a power of two, as is usual: division is slow.
uint64_t BlocksIn(uint64_t offset, uint64_t block_bytes) {
  const bool is_power_of_two = (block_bytes & (block_bytes - 1)) == 0;
  return is_power_of_two ? offset >> std::countr_zero(block_bytes)
                         : offset / block_bytes;
}

}  // namespace

Coverage::Coverage(std::span<const Piece> pieces, Side side, Extent hull)
    : hull_(hull), block_bytes_(pieces.front().bytes) {
  if (FillBitmap(pieces, side)) return;
  blocks_.clear();
  FillList(pieces, side);
}

bool Coverage::Overlaps(Extent extent) const {
  if (!extent.Overlaps(hull_)) return false;
  if (blocks_.empty()) {
    const auto first = std::partition_point(
        extents_.begin(), extents_.end(),
        [&](Extent own) { return own.end <= extent.begin; });
    return first != extents_.end() && first->Overlaps(extent);
  }
  const uint64_t last = BlockAt(std::min(extent.end, hull_.end) - 1);
  for (uint64_t block = BlockAt(std::max(extent.begin, hull_.begin));
       block <= last; ++block) {
    if ((blocks_[block / 64] >> block % 64 & 1) != 0) return true;
  }
  return false;
}

bool Coverage::Overlaps(std::span<const Piece> pieces, Side side) const {
  return std::any_of(pieces.begin(), pieces.end(), [&](const Piece& piece) {
    return Overlaps(ExtentOf(piece, side));
  });
}

// Returns false if the pieces are not equal blocks of an array, or too sparse.
bool Coverage::FillBitmap(std::span<const Piece> pieces, Side side) {
  // With more blocks per piece, clearing the bitmap costs more than sorting.
  constexpr uint64_t kMostBlocksPerPiece = 1024;
  const uint64_t blocks = hull_.bytes() / block_bytes_;
  if (blocks / kMostBlocksPerPiece > pieces.size()) return false;

  blocks_.resize(blocks / 64 + 1);
  // Copy the members to locals, so the compiler need not reload them per store.
  const uintptr_t base = hull_.begin;
  const uint64_t block_bytes = block_bytes_;
  uint64_t repeats = 0;
  for (const Piece& piece : pieces) {
    const uint64_t offset = ExtentOf(piece, side).begin - base;
    const uint64_t block = BlocksIn(offset, block_bytes);
    if (piece.bytes != block_bytes || block * block_bytes != offset)
      return false;
    const uint64_t bit = uint64_t{1} << block % 64;
    repeats |= blocks_[block / 64] & bit;
    blocks_[block / 64] |= bit;
  }
  has_repeats_ = repeats != 0;
  return true;
}

void Coverage::FillList(std::span<const Piece> pieces, Side side) {
  extents_.reserve(pieces.size());
  for (const Piece& piece : pieces) extents_.push_back(ExtentOf(piece, side));
  std::sort(extents_.begin(), extents_.end(),
            [](Extent a, Extent b) { return a.begin < b.begin; });
  // Extend each end to the highest so far, so that Overlaps can bisect on ends.
  for (size_t i = 1; i < extents_.size(); ++i) {
    has_repeats_ = has_repeats_ || extents_[i].begin < extents_[i - 1].end;
    extents_[i].end = std::max(extents_[i].end, extents_[i - 1].end);
  }
}

uint64_t Coverage::BlockAt(uintptr_t address) const {
  return BlocksIn(address - hull_.begin, block_bytes_);
}

}  // namespace berth::internal
