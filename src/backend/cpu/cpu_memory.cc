#include "backend/cpu/cpu_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/strings/str_format.h"
#include "backend/host_mapping.h"
#include "core/host_limits.h"
#include "core/status_macros.h"

namespace berth::internal::cpu {
namespace {

absl::StatusOr<HostMapping> MapSmallPages(uint64_t bytes, uint64_t alignment,
                                          int protection) {
  BERTH_ASSIGN_OR_RETURN(HostMapping mapping,
                         MapAnonymous(bytes, alignment, protection));
  madvise(mapping.get(), bytes, MADV_NOHUGEPAGE);
  return mapping;
}

class Slab final : public Region {
 public:
  explicit Slab(HostMapping mapping)
      : Region(mapping.get(), mapping.get_deleter().bytes),
        mapping_(std::move(mapping)) {}

 private:
  HostMapping mapping_;
};

class Pages final : public PageRange {
 public:
  Pages(HostMapping mapping, uint64_t page_bytes)
      : PageRange(mapping.get(), mapping.get_deleter().bytes),
        mapping_(std::move(mapping)),
        page_bytes_(page_bytes) {}

  absl::Status Map(size_t first, size_t count) override {
    if (mprotect(data() + first * page_bytes_, count * page_bytes_,
                 PROT_READ | PROT_WRITE) == 0) {
      return absl::OkStatus();
    }
    return absl::ResourceExhaustedError(
        absl::StrFormat("the host refused %d bytes: %s", count * page_bytes_,
                        std::generic_category().message(errno)));
  }

  // The protection stays, or the holes would use up the kernel's map entries.
  void Unmap(size_t first, size_t count) override {
    madvise(data() + first * page_bytes_, count * page_bytes_, MADV_DONTNEED);
  }

 private:
  HostMapping mapping_;
  const uint64_t page_bytes_;
};

class CpuMemory final : public MemorySource {
 public:
  uint64_t granule() const override { return HostPageBytes(); }
  bool has_virtual_memory() const override { return true; }

  absl::StatusOr<std::unique_ptr<PageRange>> Reserve(uint64_t page_bytes,
                                                     size_t pages) override {
    BERTH_ASSIGN_OR_RETURN(
        HostMapping mapping,
        MapSmallPages(pages * page_bytes, std::max(page_bytes, kBaseAlignment),
                      PROT_NONE));
    return std::make_unique<Pages>(std::move(mapping), page_bytes);
  }

  absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) override {
    BERTH_ASSIGN_OR_RETURN(
        HostMapping mapping,
        MapSmallPages(bytes, granule(), PROT_READ | PROT_WRITE));
    return std::make_unique<Slab>(std::move(mapping));
  }
};

}  // namespace

std::shared_ptr<MemorySource> MakeMemorySource() {
  return std::make_shared<CpuMemory>();
}

}  // namespace berth::internal::cpu
