// Memory, as a back end offers it. Every call here may block, so none is made
// by an actor, and all are thread-safe.

#ifndef BERTH_BACKEND_MEMORY_SOURCE_H_
#define BERTH_BACKEND_MEMORY_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace berth::backend {

// Addresses, given back on destruction. A region keeps alive whatever its
// memory needs, such as a context.
class Region {
 public:
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  std::byte* data() const { return data_; }
  uint64_t bytes() const { return bytes_; }

  // For a region from AllocateShareable: a new file descriptor, closed on exec,
  // that the caller closes.
  virtual absl::StatusOr<int> Export() {
    return absl::InvalidArgumentError(
        "only a buffer that was allocated as kShareable can be exported");
  }

 protected:
  Region(std::byte* data, uint64_t bytes) : data_(data), bytes_(bytes) {}

 private:
  std::byte* const data_;
  const uint64_t bytes_;
};

// A region with memory only where it is asked for, in equal pages. Its owner
// unmaps them all before destroying it.
class PageRange : public Region {
 public:
  // Maps `count` pages from page number `first` on, or none of them.
  virtual absl::Status Map(size_t first, size_t count) = 0;
  // Gives mapped pages back. No work may still be using them.
  virtual void Unmap(size_t first, size_t count) = 0;

 protected:
  using Region::Region;
};

// One device's memory, or pinned host memory on one NUMA node. Running out is
// ResourceExhausted.
class MemorySource {
 public:
  static constexpr uint64_t kUnlimited = std::numeric_limits<int64_t>::max();
  static constexpr uint64_t kBaseAlignment = uint64_t{2} << 20;

  virtual ~MemorySource() = default;

  // A power of two that pages and slabs are multiples of.
  virtual uint64_t granule() const = 0;

  // Without it the heap is made of slabs, and Reserve is not called.
  virtual bool has_virtual_memory() const { return false; }
  // Addresses for `pages` pages, aligned to their size and to kBaseAlignment.
  virtual absl::StatusOr<std::unique_ptr<PageRange>> Reserve(
      uint64_t /*page_bytes*/, size_t /*pages*/) {
    return absl::UnimplementedError("this memory is not virtual");
  }

  // A plain allocation, aligned to at least 256 bytes.
  virtual absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) = 0;

  // Pages that can be exported to another process.
  virtual absl::StatusOr<std::unique_ptr<Region>> AllocateShareable(
      uint64_t /*bytes*/, uint64_t /*alignment*/) {
    return absl::UnimplementedError("this memory cannot be shared");
  }
  // Maps all of such pages, which must come to `bytes`. The descriptor stays
  // the caller's.
  virtual absl::StatusOr<std::unique_ptr<Region>> Import(int /*descriptor*/,
                                                         uint64_t /*bytes*/) {
    return absl::UnimplementedError("this memory cannot be shared");
  }

  // Whether new pages and slabs are sure to be zero. If not, they may hold what
  // another tenant gave back, and a service that has tenants zeroes them.
  virtual bool new_memory_is_zero() const { return false; }

  // What the driver has left, after everyone's use.
  virtual absl::StatusOr<uint64_t> FreeBytes() { return kUnlimited; }
};

}  // namespace berth::backend

#endif  // BERTH_BACKEND_MEMORY_SOURCE_H_
