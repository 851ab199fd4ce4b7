#ifndef BERTH_PYTHON_COPY_LIST_H_
#define BERTH_PYTHON_COPY_LIST_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "berth/copy_list.h"
#include "berth/future.h"
#include "berth/service.h"
#include "bindings/array.h"

namespace berth::python {

// The Python class CopyList. It stores arrays, and not a berth::CopyList,
// because only a service can wrap another library's GPU memory.
class PyCopyList {
 public:
  PyCopyList() = default;
  PyCopyList(const PyCopyList&) = delete;
  PyCopyList& operator=(const PyCopyList&) = delete;
  // An entry may have the last handle on pinned memory, and unpinning blocks.
  ~PyCopyList() { DropWithoutGil(std::move(entries_)); }

  void Add(const ArrayOf& to, const ArrayOf& from);
  void AddBlocks(const ArrayOf& to, const ArrayOf& from, nb::handle to_blocks,
                 nb::handle from_blocks, std::optional<size_t> block_size);
  void AddRows(const ArrayOf& to, size_t to_pitch, const ArrayOf& from,
               size_t from_pitch, size_t width, size_t rows);

  // Counted as in berth::CopyList.
  size_t size() const { return size_; }

  // Describes the other libraries' GPU arrays again, to learn which streams are
  // using them now.
  std::vector<Array> ReadGpuArrays() const;

  // Sends the list, after `options.after` and the streams of `gpu_arrays`. Call
  // with the GIL, which it releases.
  Future<void> Send(const Service& service, CopyOptions options,
                    std::span<const Array> gpu_arrays) const;

 private:
  // Lengths are in bytes.
  struct Blocks {
    size_t block_bytes;
    std::vector<BlockMove> moves;
  };
  struct Rows {
    size_t to_pitch;
    size_t from_pitch;
    size_t width;
    size_t rows;
  };
  // The first alternative copies everything.
  using Part = std::variant<std::monostate, Blocks, Rows>;
  struct Entry {
    Array to;
    Array from;
    Part part;
  };

  void Append(const ArrayOf& to, const ArrayOf& from, Part part, size_t count);

  // Shared with the calls of Send that are running without the GIL.
  std::shared_ptr<std::vector<Entry>> entries_ =
      std::make_shared<std::vector<Entry>>();
  // Keyed by id(), since arrays cannot be hashed.
  nb::dict gpu_objects_;
  size_t size_ = 0;
};

}  // namespace berth::python

#endif  // BERTH_PYTHON_COPY_LIST_H_
