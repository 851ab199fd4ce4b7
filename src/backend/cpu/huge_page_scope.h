#ifndef BERTH_BACKEND_CPU_HUGE_PAGE_SCOPE_H_
#define BERTH_BACKEND_CPU_HUGE_PAGE_SCOPE_H_

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/size.h"

namespace berth::internal::cpu {

// Lets the kernel use huge pages for part of a cpu device's memory while this
// object lives. A cpu device otherwise has small pages, so that a buffer that
// is barely touched commits little memory. For a range that is about to be
// written whole, huge pages commit no more, and take a fraction of the time to
// fault in.
class HugePageScope {
 public:
  // `memory` must stay allocated until this object is destroyed.
  explicit HugePageScope(std::span<std::byte> memory) {
    constexpr uint64_t kHugePageBytes = 2 * kMiB;
    const auto start = reinterpret_cast<uintptr_t>(memory.data());
    const uintptr_t first = RoundUp(start, kHugePageBytes);
    pages_ = reinterpret_cast<void*>(first);
    bytes_ =
        SaturatingSub(RoundDown(start + memory.size(), kHugePageBytes), first);
    // This is only advice, so an error does not matter.
    madvise(pages_, bytes_, MADV_HUGEPAGE);
  }
  HugePageScope(const HugePageScope&) = delete;
  HugePageScope& operator=(const HugePageScope&) = delete;
  ~HugePageScope() { madvise(pages_, bytes_, MADV_NOHUGEPAGE); }

 private:
  void* pages_;
  size_t bytes_;
};

}  // namespace berth::internal::cpu

#endif  // BERTH_BACKEND_CPU_HUGE_PAGE_SCOPE_H_
