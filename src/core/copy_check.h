#ifndef BERTH_CORE_COPY_CHECK_H_
#define BERTH_CORE_COPY_CHECK_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "berth/internal/piece.h"
#include "berth/internal/view.h"
#include "core/extent.h"

namespace berth::internal {

inline bool OverlapsItself(const Piece& piece) {
  return AddressOf(piece.to) < AddressOf(piece.from) + piece.bytes &&
         AddressOf(piece.from) < AddressOf(piece.to) + piece.bytes;
}

absl::Status CheckHandles(const View& to, const View& from);

// Checks that both handles are valid, equally long, and do not overlap.
absl::Status CheckCopy(const View& to, const View& from, size_t element_bytes);

absl::Status OverlapError(const Piece& piece);

// Checks one end of a strided copy, which has `size` elements and which the
// message calls `end`. `pitch` and `width` are in elements too.
absl::Status CheckRowsFit(const char* end, size_t size, size_t pitch,
                          size_t width, size_t rows);
// Checks that no row of a strided copy writes bytes that any row reads.
absl::Status CheckRowsDoNotOverlap(Piece first_row, Stride stride);

}  // namespace berth::internal

#endif  // BERTH_CORE_COPY_CHECK_H_
