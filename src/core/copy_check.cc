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

}  // namespace berth::internal
