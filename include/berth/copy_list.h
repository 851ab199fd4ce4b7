#ifndef BERTH_COPY_LIST_H_
#define BERTH_COPY_LIST_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "berth/internal/handle.h"
#include "berth/internal/piece.h"
#include "berth/internal/view.h"

namespace berth {

namespace internal {
class Planner;
}  // namespace internal

// One block for CopyList::AddBlocks to copy: its block index in the destination
// buffer and in the source buffer.
struct BlockMove {
  size_t to = 0;
  size_t from = 0;
};

// A list of copies for Service::CopyMany. The copies may mix element types and
// directions, and take effect in list order. The list keeps its buffers alive.
// Not thread-safe.
class CopyList {
 public:
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  CopyList& Add(const To& to, const From& from) & {
    AddBytes(ViewOf(to), ViewOf(from), sizeof(typename To::value_type));
    return *this;
  }

  // Treats both buffers as arrays of blocks of `block_size` elements, and adds
  // an entry for each move. The list stores only two handles for all the moves.
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  CopyList& AddBlocks(const To& to, const From& from, size_t block_size,
                      std::span<const BlockMove> moves) & {
    AddBlockBytes(ViewOf(to), ViewOf(from), sizeof(typename To::value_type),
                  block_size, moves);
    return *this;
  }

  // Adds a strided copy, as cudaMemcpy2D does, but with every length in
  // elements: `rows` rows of `width` elements, which start `to_pitch` apart in
  // `to` and `from_pitch` apart in `from`. It is one entry, however many rows
  // it has. It is ordered with other copies as though it also accessed the gaps
  // between its rows.
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  CopyList& AddRows(const To& to, size_t to_pitch, const From& from,
                    size_t from_pitch, size_t width, size_t rows) & {
    AddRowBytes(ViewOf(to), to_pitch, ViewOf(from), from_pitch, width, rows,
                sizeof(typename To::value_type));
    return *this;
  }

  // Rvalue overloads, so that CopyMany(CopyList().Add(to, from)) moves the
  // list.
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  CopyList Add(const To& to, const From& from) && {
    return std::move(Add(to, from));
  }
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  CopyList AddBlocks(const To& to, const From& from, size_t block_size,
                     std::span<const BlockMove> moves) && {
    return std::move(AddBlocks(to, from, block_size, moves));
  }
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  CopyList AddRows(const To& to, size_t to_pitch, const From& from,
                   size_t from_pitch, size_t width, size_t rows) && {
    return std::move(AddRows(to, to_pitch, from, from_pitch, width, rows));
  }

  // The number of entries added so far.
  size_t size() const { return entries_; }
  bool empty() const { return entries_ == 0; }

  // OK, or an error that names the first invalid entry. CopyMany then returns
  // this error and copies nothing.
  const absl::Status& status() const { return status_; }

 private:
  friend class internal::Planner;

  // Consecutive entries between the same two allocations, or one strided entry.
  struct Run {
    internal::View to;
    internal::View from;
    size_t first_entry = 0;
    size_t first_piece = 0;
    // The address range that the run covers on each side, and its total bytes.
    // Updated as entries are added, so that CopyMany need not scan them.
    uintptr_t to_begin = UINTPTR_MAX;
    uintptr_t to_end = 0;
    uintptr_t from_begin = UINTPTR_MAX;
    uintptr_t from_end = 0;
    uint64_t bytes = 0;
    internal::Stride stride = {};

    void Cover(const internal::Piece& piece);
  };

  void AddBytes(const internal::View& to, const internal::View& from,
                size_t element_bytes);
  void AddBlockBytes(const internal::View& to, const internal::View& from,
                     size_t element_bytes, size_t block_size,
                     std::span<const BlockMove> moves);
  void AddRowBytes(const internal::View& to, size_t to_pitch,
                   const internal::View& from, size_t from_pitch, size_t width,
                   size_t rows, size_t element_bytes);
  void EnsureRun(const internal::View& to, const internal::View& from,
                 size_t entry);
  void Reject(size_t entry, const absl::Status& why);

  std::vector<Run> runs_;
  std::vector<internal::Piece> pieces_;
  size_t entries_ = 0;
  absl::Status status_;
};

}  // namespace berth

#endif  // BERTH_COPY_LIST_H_
