#include "transfer/footprint.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "core/copy_check.h"

namespace berth::internal {
namespace {

bool WritesAscend(std::span<const Piece> pieces) {
  return std::adjacent_find(
             pieces.begin(), pieces.end(), [](const Piece& a, const Piece& b) {
               return AddressOf(a.to) + a.bytes > AddressOf(b.to);
             }) == pieces.end();
}

// For the usual case of equal blocks of an array: whether each is written at
// most once. Nothing if the pieces are not like that.
std::optional<bool> BlocksAreDistinct(std::span<const Piece> pieces,
                                      Extent written) {
  // Past this, clearing the bitmap costs more than sorting.
  constexpr uint64_t kMostBlocksPerPiece = 4096;
  const uint64_t size = pieces.front().bytes;
  const uint64_t blocks = written.bytes() / size;
  if (blocks / kMostBlocksPerPiece > pieces.size()) return std::nullopt;

  std::vector<bool> seen(blocks);
  const bool can_shift = std::has_single_bit(size);
  for (const Piece& piece : pieces) {
    const uint64_t offset = AddressOf(piece.to) - written.begin;
    const uint64_t block =
        can_shift ? offset >> std::countr_zero(size) : offset / size;
    if (piece.bytes != size || block * size != offset) return std::nullopt;
    if (seen[block]) return false;
    seen[block] = true;
  }
  return true;
}

bool IndependentBySorting(std::span<const Piece> pieces, bool with_reads) {
  std::vector<Extent> writes;
  writes.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    writes.push_back(Extent::Of(piece.to, piece.bytes));
  }
  std::sort(writes.begin(), writes.end(),
            [](Extent a, Extent b) { return a.begin < b.begin; });
  if (std::adjacent_find(writes.begin(), writes.end(), [](Extent a, Extent b) {
        return a.Overlaps(b);
      }) != writes.end()) {
    return false;
  }
  const auto reads_a_write = [&](const Piece& piece) {
    const Extent read = Extent::Of(piece.from, piece.bytes);
    const auto first = std::partition_point(
        writes.begin(), writes.end(),
        [&](Extent write) { return write.end <= read.begin; });
    return first != writes.end() && first->Overlaps(read);
  };
  return !with_reads ||
         std::none_of(pieces.begin(), pieces.end(), reads_a_write);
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
  if (footprint.written.Overlaps(footprint.read)) {
    return IndependentBySorting(pieces, /*with_reads=*/true);
  }
  if (WritesAscend(pieces)) return true;
  const std::optional<bool> distinct =
      BlocksAreDistinct(pieces, footprint.written);
  return distinct ? *distinct
                  : IndependentBySorting(pieces, /*with_reads=*/false);
}

}  // namespace berth::internal
