#ifndef BERTH_TRANSFER_PIECE_GROUPS_H_
#define BERTH_TRANSFER_PIECE_GROUPS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "berth/internal/piece.h"
#include "core/block.h"
#include "memory/spill/location.h"

namespace berth::internal {

// Pieces to copy in any order, grouped by the blocks at their two ends. No
// piece may write bytes that another reads or writes. Not thread-safe.
class PieceGroups {
 public:
  struct Group {
    Block* to;
    // Null if the pieces are device memory to zero.
    Block* from;
    std::vector<Piece> pieces;
  };

  // The blocks must stay alive until the copy has ended.
  void Add(const Location& to, const Location& from, uint64_t bytes);

  const std::vector<Group>& groups() const { return groups_; }
  bool empty() const { return groups_.empty(); }

 private:
  void AddPiece(Block* to, Block* from, const Piece& piece);

  std::vector<Group> groups_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_PIECE_GROUPS_H_
