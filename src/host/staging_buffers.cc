#include "host/staging_buffers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/errors.h"
#include "core/size.h"

namespace berth::internal {

absl::StatusOr<size_t> StagingThreads(int asked, int usable_cores) {
  constexpr int kMostThreads = 64;
  // Twelve threads nearly fill a PCIe 5 link.
  if (asked == 0) return std::clamp(usable_cores * 3 / 4, 2, 12);
  if (asked > 0 && asked <= kMostThreads) return asked;
  return absl::InvalidArgumentError(absl::StrFormat(
      "staging_threads is %d, and must be from 0 to %d", asked, kMostThreads));
}

absl::StatusOr<StagingBuffers> StagingBuffers::Create(MemorySource& pinned,
                                                      size_t threads) {
  // One chunk for each thread to copy, and eight more for DMA in flight and for
  // urgent copies.
  const uint64_t bytes = RoundUp((threads + 8) * kChunkBytes, pinned.granule());
  absl::StatusOr<std::unique_ptr<Region>> region = pinned.AllocateSlab(bytes);
  if (!region.ok()) {
    return Annotate(region.status(),
                    absl::StrFormat("cannot pin %d bytes for staging", bytes));
  }
  return StagingBuffers(*std::move(region));
}

StagingBuffers::StagingBuffers(std::unique_ptr<Region> region)
    : region_(std::move(region)) {
  for (size_t i = chunks(); i-- > 0;) Give(region_->data() + i * kChunkBytes);
}

}  // namespace berth::internal
