#include "berth/copy_list.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/copy_check.h"
#include "core/errors.h"
#include "core/size.h"

namespace berth {

using internal::Piece;
using internal::View;

inline void CopyList::Run::Cover(const Piece& piece) {
  const uintptr_t written = internal::AddressOf(piece.to);
  const uintptr_t read = internal::AddressOf(piece.from);
  to_begin = std::min(to_begin, written);
  to_end = std::max(to_end, written + piece.bytes);
  from_begin = std::min(from_begin, read);
  from_end = std::max(from_end, read + piece.bytes);
}

void CopyList::AddBytes(const View& to, const View& from,
                        size_t element_bytes) {
  const size_t entry = entries_++;
  const Piece piece{to.data(), from.data(), to.bytes()};
  // Only valid views have a nonzero size, so most entries skip CheckCopy.
  if (piece.bytes == 0 || piece.bytes != from.bytes() ||
      internal::OverlapsItself(piece)) {
    const absl::Status status = internal::CheckCopy(to, from, element_bytes);
    if (!status.ok()) return Reject(entry, status);
  }
  EnsureRun(to, from, entry);
  if (piece.bytes == 0) return;
  pieces_.push_back(piece);
  runs_.back().Cover(piece);
  runs_.back().bytes += piece.bytes;
}

void CopyList::AddBlockBytes(const View& to, const View& from,
                             size_t element_bytes, size_t block_size,
                             std::span<const BlockMove> moves) {
  const size_t first_entry = entries_;
  entries_ += moves.size();
  const absl::StatusOr<uint64_t> block_bytes =
      internal::BytesOf(block_size, element_bytes);
  absl::Status status = internal::CheckHandles(to, from);
  status.Update(block_bytes.status());
  if (block_size == 0) {
    status.Update(absl::InvalidArgumentError("the block size is 0"));
  }
  if (!status.ok()) return Reject(first_entry, status);

  const size_t bytes = *block_bytes;
  const size_t to_blocks = to.bytes() / bytes;
  const size_t from_blocks = from.bytes() / bytes;
  const size_t first_piece = pieces_.size();
  EnsureRun(to, from, first_entry);
  pieces_.resize(first_piece + moves.size());
  const auto piece_of = [bytes, to_data = to.data(),
                         from_data = from.data()](BlockMove move) {
    return Piece{to_data + move.to * bytes, from_data + move.from * bytes,
                 bytes};
  };
  Piece* const pieces = pieces_.data() + first_piece;
  BlockMove lowest = {to_blocks, from_blocks};
  BlockMove highest;
  for (size_t i = 0; i < moves.size(); ++i) {
    const BlockMove move = moves[i];
    if (move.to >= to_blocks || move.from >= from_blocks) {
      return Reject(first_entry + i,
                    absl::OutOfRangeError(absl::StrFormat(
                        "from block %d of %d to block %d of %d is out of range",
                        moves[i].from, from_blocks, moves[i].to, to_blocks)));
    }
    pieces[i] = piece_of(move);
    if (internal::OverlapsItself(pieces[i])) {
      return Reject(first_entry + i, internal::OverlapError(pieces[i]));
    }
    lowest = {std::min(lowest.to, move.to), std::min(lowest.from, move.from)};
    highest = {std::max(highest.to, move.to),
               std::max(highest.from, move.from)};
  }
  if (moves.empty()) return;
  runs_.back().Cover(piece_of(lowest));
  runs_.back().Cover(piece_of(highest));
  runs_.back().bytes += moves.size() * bytes;
}

void CopyList::AddRowBytes(const View& to, size_t to_pitch, const View& from,
                           size_t from_pitch, size_t width, size_t rows,
                           size_t element_bytes) {
  const size_t entry = entries_;
  absl::Status status = internal::CheckHandles(to, from);
  status.Update(internal::CheckRowsFit(
      "destination", to.bytes() / element_bytes, to_pitch, width, rows));
  status.Update(internal::CheckRowsFit("source", from.bytes() / element_bytes,
                                       from_pitch, width, rows));
  if (!status.ok()) return Reject(entries_++, status);
  if (rows <= 1 || width == 0 || (to_pitch == width && from_pitch == width)) {
    return AddBytes(to.Slice(0, width * rows, element_bytes),
                    from.Slice(0, width * rows, element_bytes), element_bytes);
  }

  ++entries_;
  const Piece first{to.data(), from.data(), width * element_bytes};
  const internal::Stride stride{rows - 1, to_pitch * element_bytes,
                                from_pitch * element_bytes};
  status = internal::CheckRowsDoNotOverlap(first, stride);
  if (!status.ok()) return Reject(entry, status);
  Run& run = runs_.emplace_back(Run{to, from, entry, pieces_.size()});
  pieces_.push_back(first);
  run.Cover(first);
  run.to_end += stride.more_rows * stride.to_pitch;
  run.from_end += stride.more_rows * stride.from_pitch;
  run.bytes = rows * first.bytes;
  run.stride = stride;
}

void CopyList::EnsureRun(const View& to, const View& from, size_t entry) {
  if (runs_.empty() || runs_.back().to.block() != to.block() ||
      runs_.back().from.block() != from.block() ||
      runs_.back().stride.more_rows != 0) {
    runs_.push_back({to, from, entry, pieces_.size()});
  }
}

void CopyList::Reject(size_t entry, const absl::Status& why) {
  if (!status_.ok()) return;
  status_ = internal::Annotate(why, absl::StrFormat("entry %d", entry));
}

}  // namespace berth
