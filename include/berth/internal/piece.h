// Piece is part of the public interface, but only under the name
// backend::Piece.

#ifndef BERTH_INTERNAL_PIECE_H_
#define BERTH_INTERNAL_PIECE_H_

#include <cstddef>

namespace berth::internal {

// One contiguous copy. Host and device addresses share one address space.
struct Piece {
  std::byte* to;
  const std::byte* from;
  size_t bytes;
};

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_PIECE_H_
