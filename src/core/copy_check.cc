#include "core/copy_check.h"

#include "absl/strings/str_format.h"
#include "core/errors.h"

namespace berth::internal {

absl::Status CheckHandles(const View& to, const View& from) {
  if (!to.ok()) return Annotate(to.status(), "destination");
  if (!from.ok()) return Annotate(from.status(), "source");
  return absl::OkStatus();
}

absl::Status CheckCopy(const View& to, const View& from, size_t element_bytes) {
  if (!to.ok() || !from.ok()) return CheckHandles(to, from);
  if (to.bytes() != from.bytes()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "lengths differ: the destination has %d elements and the source %d",
        to.bytes() / element_bytes, from.bytes() / element_bytes));
  }
  const Piece piece{to.data(), from.data(), to.bytes()};
  return OverlapsItself(piece) ? OverlapError(piece) : absl::OkStatus();
}

absl::Status OverlapError(const Piece& piece) {
  return absl::InvalidArgumentError(
      absl::StrFormat("source and destination overlap: %d bytes from %p to %p",
                      piece.bytes, piece.from, piece.to));
}

absl::Status CheckRowsFit(const char* end, size_t size, size_t pitch,
                          size_t width, size_t rows) {
  if (rows == 0 || width == 0) return absl::OkStatus();
  if (pitch < width) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the %s's pitch of %d elements is less than the width of %d", end,
        pitch, width));
  }
  if (width <= size && rows - 1 <= (size - width) / pitch)
    return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrFormat(
      "%d rows of %d elements, at a pitch of %d, do not fit in the %s's %d "
      "elements",
      rows, width, pitch, end, size));
}

// Steps through the written rows and the read rows together, in address order.
// If the two ends are disjoint, that takes one step.
absl::Status CheckRowsDoNotOverlap(Piece first_row, Stride stride) {
  const uintptr_t last_to =
      AddressOf(first_row.to) + stride.more_rows * stride.to_pitch;
  const uintptr_t last_from =
      AddressOf(first_row.from) + stride.more_rows * stride.from_pitch;
  for (Piece row = first_row; AddressOf(row.to) < last_from + row.bytes &&
                              AddressOf(row.from) < last_to + row.bytes;) {
    if (OverlapsItself(row)) return OverlapError(row);
    if (AddressOf(row.to) < AddressOf(row.from)) {
      row.to += stride.to_pitch;
    } else {
      row.from += stride.from_pitch;
    }
  }
  return absl::OkStatus();
}

}  // namespace berth::internal
