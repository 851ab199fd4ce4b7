#ifndef BERTH_TRANSFER_FOOTPRINT_H_
#define BERTH_TRANSFER_FOOTPRINT_H_

#include <cstdint>
#include <span>

#include "berth/internal/piece.h"
#include "core/extent.h"

namespace berth::internal {

// The address ranges that enclose what some pieces write and what they read.
struct Footprint {
  Extent written = {};
  Extent read = {};
  uint64_t bytes = 0;

  Extent On(Side side) const { return side == Side::kRead ? read : written; }

  static Footprint Of(const Piece& piece) {
    return {Extent::Of(piece.to, piece.bytes),
            Extent::Of(piece.from, piece.bytes), piece.bytes};
  }
  // `pieces` must not be empty.
  static Footprint Of(std::span<const Piece> pieces);
};

// Whether no piece writes bytes that another piece reads or writes, so that the
// pieces can be copied in any order.
bool AreIndependent(std::span<const Piece> pieces, const Footprint& footprint);

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_FOOTPRINT_H_
