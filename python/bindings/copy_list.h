#ifndef BERTH_PYTHON_COPY_LIST_H_
#define BERTH_PYTHON_COPY_LIST_H_

#include <cstddef>
#include <memory>
#include <optional>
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
  void Add(const Array& to, const Array& from);
  void AddBlocks(const Array& to, const Array& from, nb::handle to_blocks,
                 nb::handle from_blocks, std::optional<size_t> block_size);
  void AddRows(const Array& to, size_t to_pitch, const Array& from,
               size_t from_pitch, size_t width, size_t rows);

  // Counted as in berth::CopyList.
  size_t size() const { return size_; }

  // Sends the list, after `options.after` and the streams of its arrays. Call
  // with the GIL, which it releases.
  Future<void> Send(const Service& service, CopyOptions options) const;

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
  struct Entry {
    Array to;
    Array from;
    // The first alternative copies everything.
    std::variant<std::monostate, Blocks, Rows> part;
  };

  void Append(Entry entry, size_t count);

  // Shared with the calls of Send that are running without the GIL.
  std::shared_ptr<std::vector<Entry>> entries_ =
      std::make_shared<std::vector<Entry>>();
  size_t size_ = 0;
};

}  // namespace berth::python

#endif  // BERTH_PYTHON_COPY_LIST_H_
