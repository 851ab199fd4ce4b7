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

// Turns a Piece into a strided copy, of which the Piece is the first row.
struct Stride {
  // The number of rows after the first.
  size_t more_rows = 0;
  // The distance in bytes from the start of one row to the start of the next.
  size_t to_pitch = 0;
  size_t from_pitch = 0;
};

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_PIECE_H_
