#ifndef BERTH_HOST_STAGING_BUFFERS_H_
#define BERTH_HOST_STAGING_BUFFERS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/backend.h"

namespace berth::internal {

// The number of staging threads for Options::staging_threads, where 0 asks for
// the default.
absl::StatusOr<size_t> StagingThreads(int asked, int usable_cores);

// One device's pinned chunks, through which pageable memory is copied. They are
// outside the pinned pool, so copies still run when the pool is full, and are
// per device, so a stalled device cannot starve others. Not thread-safe.
class StagingBuffers {
 public:
  // 4 MiB, because 512 KiB chunks reach only two thirds of the throughput.
  static constexpr uint64_t kChunkBytes = uint64_t{4} << 20;

  // Pins enough chunks to keep `threads` threads and the link busy. Blocks.
  static absl::StatusOr<StagingBuffers> Create(MemorySource& pinned,
                                               size_t threads);

  size_t chunks() const { return region_->bytes() / kChunkBytes; }
  size_t free_chunks() const { return free_.size(); }

  // Requires free_chunks() > 0.
  std::byte* Take() {
    std::byte* chunk = free_.back();
    free_.pop_back();
    return chunk;
  }
  void Give(std::byte* chunk) { free_.push_back(chunk); }

 private:
  explicit StagingBuffers(std::unique_ptr<Region> region);

  std::unique_ptr<Region> region_;
  std::vector<std::byte*> free_;
};

}  // namespace berth::internal

#endif  // BERTH_HOST_STAGING_BUFFERS_H_
