// Not part of the public interface: a buffer handle without its element type.

#ifndef BERTH_INTERNAL_VIEW_H_
#define BERTH_INTERNAL_VIEW_H_

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "berth/stream_view.h"

namespace berth::internal {

class Block;

// A reference-counted handle on a byte range of one allocation (a Block).
class View {
 public:
  View() = default;
  // Takes over a handle reference that `block` has already counted, such as the
  // one that a new block starts with. Does not increment the count.
  View(Block* block, std::byte* data, size_t bytes)
      : block_(block), data_(data), bytes_(bytes) {}
  View(const View& other);
  View(View&& other) noexcept { swap(other); }
  View& operator=(View other) noexcept {
    swap(other);
    return *this;
  }
  ~View() {
    if (block_ != nullptr) Drop();
  }

  static View Invalid(absl::Status why);
  // Allocates zeroed, pageable host memory.
  static View Allocate(size_t count, size_t element_bytes, size_t alignment);
  // Wraps pageable memory that `storage` owns and no other code accesses.
  static View Adopt(const void* data, size_t bytes,
                    std::shared_ptr<const void> storage);
  static View Borrow(const void* data, size_t bytes,
                     std::shared_ptr<const void> owner);

  Block* block() const { return block_; }
  std::byte* data() const { return data_; }
  size_t bytes() const { return bytes_; }
  bool ok() const;
  absl::Status status() const;
  // The device's index, or -1 unless this is a valid view of device memory.
  int device() const;

  View Slice(size_t offset, size_t count, size_t element_bytes) const;
  View Cast(size_t element_bytes, size_t alignment) const;
  absl::Status RecordUse(StreamView stream) const;
  std::string Describe(const char* handle_name, size_t element_bytes) const;

 private:
  View(Block* block, std::byte* data, size_t bytes, bool sharded)
      : block_(block), data_(data), bytes_(bytes), sharded_(sharded) {}

  void swap(View& other) noexcept {
    std::swap(block_, other.block_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(sharded_, other.sharded_);
  }
  void Drop();

  Block* block_ = nullptr;
  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
  // Whether this reference is counted in the block's per-thread counters, which
  // avoid contention between threads, rather than in its single shared count.
  bool sharded_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_VIEW_H_
