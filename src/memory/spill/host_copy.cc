#include "memory/spill/host_copy.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/host_limits.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {

HostCopy::~HostCopy() { Unpin(0, pages_); }

absl::Status HostCopy::Reserve() {
  if (pageable_ != nullptr) return absl::OkStatus();
  const uint64_t bytes = RoundUp(pages_ * page_bytes_, HostPageBytes());
  BERTH_ASSIGN_OR_RETURN(
      pageable_, MapAnonymous(bytes, HostPageBytes(), PROT_READ | PROT_WRITE));
  // Page faults are most of a first spill's time. A huge page can commit up to
  // 2 MiB that no page has asked for, which matters only in a small buffer.
  constexpr uint64_t kLeastBytesForHugePages = 32 * kMiB;
  madvise(pageable(), bytes,
          bytes >= kLeastBytesForHugePages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return absl::OkStatus();
}

absl::Status HostCopy::Pin(uint64_t offset, uint64_t bytes,
                           MemorySource& source) {
  if (pinned_ == nullptr) {
    BERTH_ASSIGN_OR_RETURN(
        pinned_, source.ReserveSpillable(page_bytes_, pages_, page_bytes_));
    is_pinned_.resize(pages_);
  }
  const size_t first = offset / page_bytes_;
  const size_t count = bytes / page_bytes_;
  BERTH_RETURN_IF_ERROR(pinned_->Map(first, count));
  for (size_t page = first; page < first + count; ++page)
    is_pinned_[page] = true;
  std::memcpy(pinned() + offset, pageable() + offset, bytes);
  DropPages(pageable() + offset, bytes);
  return absl::OkStatus();
}

void HostCopy::Free(uint64_t offset, uint64_t bytes) {
  Unpin(offset / page_bytes_, bytes / page_bytes_);
  if (pageable_ != nullptr) DropPages(pageable() + offset, bytes);
}

void HostCopy::Unpin(size_t first, size_t count) {
  for (size_t page = first; page < std::min(first + count, is_pinned_.size());
       ++page) {
    if (is_pinned_[page]) pinned_->Unmap(page, 1);
    is_pinned_[page] = false;
  }
}

}  // namespace berth::internal
