#include "transfer/footprint.h"

#include <algorithm>

#include "core/copy_check.h"
#include "transfer/coverage.h"

namespace berth::internal {
namespace {

bool WritesAscend(std::span<const Piece> pieces) {
  return std::adjacent_find(
             pieces.begin(), pieces.end(), [](const Piece& a, const Piece& b) {
               return AddressOf(a.to) + a.bytes > AddressOf(b.to);
             }) == pieces.end();
}

}  // namespace

Footprint Footprint::Of(std::span<const Piece> pieces) {
  Footprint all = Of(pieces.front());
  for (const Piece& piece : pieces.subspan(1)) {
    const Footprint one = Of(piece);
    all.written = {std::min(all.written.begin, one.written.begin),
                   std::max(all.written.end, one.written.end)};
    all.read = {std::min(all.read.begin, one.read.begin),
                std::max(all.read.end, one.read.end)};
    all.bytes += one.bytes;
  }
  return all;
}

bool AreIndependent(std::span<const Piece> pieces, const Footprint& footprint) {
  if (pieces.size() < 2) return true;
  const bool sides_meet = footprint.written.Overlaps(footprint.read);
  if (!sides_meet && WritesAscend(pieces)) return true;
  const Coverage writes(pieces, Side::kWritten, footprint.written);
  return !writes.has_repeats() &&
         !(sides_meet && writes.Overlaps(pieces, Side::kRead));
}

}  // namespace berth::internal
