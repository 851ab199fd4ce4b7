#ifndef BERTH_MEMORY_SPILL_HOST_COPY_H_
#define BERTH_MEMORY_SPILL_HOST_COPY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "backend/backend.h"
#include "backend/host_mapping.h"

namespace berth::internal {

// The host memory for one spillable buffer's pages, which are at the same
// offsets as on the device. Pinning takes over ten times as long as copying, so
// a page is first spilled to pageable memory, and is moved to pinned memory
// later. Offsets and sizes are whole pages. Every call blocks. Not thread-safe.
class HostCopy {
 public:
  HostCopy(uint64_t page_bytes, size_t pages)
      : page_bytes_(page_bytes), pages_(pages) {}
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;
  ~HostCopy();

  // Valid once Reserve has succeeded.
  std::byte* pageable() const { return pageable_.get(); }
  // Valid once Pin has succeeded.
  std::byte* pinned() const { return pinned_->data(); }

  // Maps the pageable memory, unless that is done. A page is committed only
  // when it is written, and reads as zeros until then.
  absl::Status Reserve();
  // Moves pages from pageable memory to pinned pages from `source`. Those are
  // mapped, not registered, since cuMemHostUnregister blocks all copies until
  // the running kernels end.
  absl::Status Pin(uint64_t offset, uint64_t bytes, MemorySource& source);
  void Free(uint64_t offset, uint64_t bytes);

 private:
  void Unpin(size_t first, size_t count);

  const uint64_t page_bytes_;
  const size_t pages_;
  HostMapping pageable_;
  std::unique_ptr<PageRange> pinned_;
  // For each page of `pinned_`.
  std::vector<bool> is_pinned_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SPILL_HOST_COPY_H_
