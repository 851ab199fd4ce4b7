#ifndef BERTH_TRANSFER_COVERAGE_H_
#define BERTH_TRANSFER_COVERAGE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "berth/internal/piece.h"
#include "core/extent.h"

namespace berth::internal {

// The exact set of bytes that some pieces read, or write. Stored as a bitmap if
// the pieces are equal blocks of an array, and otherwise as a sorted list.
class Coverage {
 public:
  // `hull` spans the pieces' lowest to highest address on the given `side`.
  Coverage(std::span<const Piece> pieces, Side side, Extent hull);

  // Whether two of the pieces share a byte.
  bool has_repeats() const { return has_repeats_; }

  bool Overlaps(Extent extent) const;
  bool Overlaps(std::span<const Piece> pieces, Side side) const;

 private:
  bool FillBitmap(std::span<const Piece> pieces, Side side);
  void FillList(std::span<const Piece> pieces, Side side);
  uint64_t BlockAt(uintptr_t address) const;

  const Extent hull_;
  const uint64_t block_bytes_;
  bool has_repeats_ = false;
  // The bitmap and the sorted list. Only one is used, and the other is empty.
  std::vector<uint64_t> blocks_;
  std::vector<Extent> extents_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_COVERAGE_H_
