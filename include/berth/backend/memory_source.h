// The back-end interface for memory. Every call here is thread-safe and may
// block, so Berth never makes these calls on a thread that handles requests (an
// actor's thread).

#ifndef BERTH_BACKEND_MEMORY_SOURCE_H_
#define BERTH_BACKEND_MEMORY_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace berth::backend {

// An address range that is freed on destruction. A region keeps alive whatever
// its memory needs, such as a context.
class Region {
 public:
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  std::byte* data() const { return data_; }
  uint64_t bytes() const { return bytes_; }

  // Exports a region from AllocateShareable as a new close-on-exec file
  // descriptor, which the caller must close.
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

// Reserved virtual addresses, backed on demand by equal-sized pages. The owner
// unmaps all pages before destroying the range.
class PageRange : public Region {
 public:
  // Maps `count` pages starting at page `first`. On failure, maps none.
  virtual absl::Status Map(size_t first, size_t count) = 0;
  // Unmaps and frees mapped pages. No work may still be using them.
  virtual void Unmap(size_t first, size_t count) = 0;

 protected:
  using Region::Region;
};

// One device's memory, or pinned host memory on one NUMA node. Calls return
// ResourceExhausted when the memory runs out.
class MemorySource {
 public:
  static constexpr uint64_t kUnlimited = std::numeric_limits<int64_t>::max();
  static constexpr uint64_t kBaseAlignment = uint64_t{2} << 20;

  virtual ~MemorySource() = default;

  // Allocation granularity: a power of two that divides page and slab sizes.
  virtual uint64_t granule() const = 0;

  // Whether Reserve works. If not, Berth uses only AllocateSlab.
  virtual bool has_virtual_memory() const { return false; }
  // Reserves `pages` pages, aligned to both `page_bytes` and kBaseAlignment.
  virtual absl::StatusOr<std::unique_ptr<PageRange>> Reserve(
      uint64_t /*page_bytes*/, size_t /*pages*/) {
    return absl::UnimplementedError("this memory is not virtual");
  }

  // Like Reserve, for one kSpillable buffer. The range needs to be aligned only
  // to `alignment` and granule(). An access to an unmapped page should fault.
  virtual absl::StatusOr<std::unique_ptr<PageRange>> ReserveSpillable(
      uint64_t page_bytes, size_t pages, uint64_t alignment) {
    if (alignment <= kBaseAlignment) return Reserve(page_bytes, pages);
    return absl::UnimplementedError(
        "a spillable buffer in this memory can be aligned to at most 2 MiB");
  }

  // A plain allocation, aligned to at least 256 bytes.
  virtual absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) = 0;
  // The largest slab that the driver allows, a multiple of granule().
  virtual uint64_t max_slab_bytes() const { return kUnlimited; }

  // Allocates memory that Region::Export can share with another process.
  virtual absl::StatusOr<std::unique_ptr<Region>> AllocateShareable(
      uint64_t /*bytes*/, uint64_t /*alignment*/) {
    return absl::UnimplementedError("this memory cannot be shared");
  }
  // Maps a whole exported region, whose size must be `bytes`. The caller still
  // owns the descriptor.
  virtual absl::StatusOr<std::unique_ptr<Region>> Import(int /*descriptor*/,
                                                         uint64_t /*bytes*/) {
    return absl::UnimplementedError("this memory cannot be shared");
  }

  // Whether new pages and slabs are sure to be zero. If not, they may hold data
  // that another tenant (a named user of the service) freed, so a service that
  // has tenants zeroes them itself.
  virtual bool new_memory_is_zero() const { return false; }

  // Free memory as the driver reports it, counting use by all processes.
  virtual absl::StatusOr<uint64_t> FreeBytes() { return kUnlimited; }
};

}  // namespace berth::backend

#endif  // BERTH_BACKEND_MEMORY_SOURCE_H_
