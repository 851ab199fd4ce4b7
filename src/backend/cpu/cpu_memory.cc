#include "backend/cpu/cpu_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backend/host_mapping.h"
#include "berth/sharing.h"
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

class CpuSlab final : public Region {
 public:
  explicit CpuSlab(HostMapping mapping)
      : Region(mapping.get(), mapping.get_deleter().bytes),
        mapping_(std::move(mapping)) {}

 private:
  HostMapping mapping_;
};

absl::Status SystemError(absl::StatusCode code, absl::string_view what) {
  return {code,
          absl::StrCat(what, ": ", std::generic_category().message(errno))};
}

FileDescriptor MakeMemoryFile() {
  return FileDescriptor(memfd_create("berth", MFD_CLOEXEC | MFD_ALLOW_SEALING));
}

// A mapping of a whole memfd, which another process can import.
class SharedSlab final : public Region {
 public:
  static absl::StatusOr<HostMapping> Map(int file, uint64_t bytes,
                                         uint64_t alignment) {
    BERTH_ASSIGN_OR_RETURN(HostMapping mapping,
                           MapAnonymous(bytes, alignment, PROT_NONE));
    if (mmap(mapping.get(), bytes, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
      return SystemError(absl::StatusCode::kResourceExhausted,
                         absl::StrFormat("cannot map %d shared bytes", bytes));
    }
    return mapping;
  }

  SharedSlab(HostMapping mapping, FileDescriptor file)
      : Region(mapping.get(), mapping.get_deleter().bytes),
        mapping_(std::move(mapping)),
        file_(std::move(file)) {}

  absl::StatusOr<int> Export() override {
    const int copy = fcntl(file_.get(), F_DUPFD_CLOEXEC, 0);
    if (copy >= 0) return copy;
    return SystemError(absl::StatusCode::kResourceExhausted,
                       "cannot make a file descriptor");
  }

 private:
  const HostMapping mapping_;
  const FileDescriptor file_;
};

class CpuPages : public PageRange {
 public:
  CpuPages(HostMapping mapping, uint64_t page_bytes)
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

  // Leaves the pages writable: PROT_NONE holes would exhaust vm.max_map_count.
  void Unmap(size_t first, size_t count) override {
    DropPages(data() + first * page_bytes_, count * page_bytes_);
  }

 protected:
  uint64_t page_bytes() const { return page_bytes_; }

 private:
  HostMapping mapping_;
  const uint64_t page_bytes_;
};

// Pages that fault while they are unmapped, as a GPU's do.
class FaultingPages final : public CpuPages {
 public:
  using CpuPages::CpuPages;

  void Unmap(size_t first, size_t count) override {
    CpuPages::Unmap(first, count);
    mprotect(data() + first * page_bytes(), count * page_bytes(), PROT_NONE);
  }
};

class CpuMemory final : public MemorySource {
 public:
  uint64_t granule() const override { return HostPageBytes(); }
  bool has_virtual_memory() const override { return true; }
  bool new_memory_is_zero() const override { return true; }

  absl::StatusOr<std::unique_ptr<PageRange>> Reserve(uint64_t page_bytes,
                                                     size_t pages) override {
    BERTH_ASSIGN_OR_RETURN(
        HostMapping mapping,
        MapSmallPages(pages * page_bytes, std::max(page_bytes, kBaseAlignment),
                      PROT_NONE));
    return std::make_unique<CpuPages>(std::move(mapping), page_bytes);
  }

  absl::StatusOr<std::unique_ptr<PageRange>> ReserveSpillable(
      uint64_t page_bytes, size_t pages, uint64_t alignment) override {
    const uint64_t bytes = pages * page_bytes;
    // Pages that come back are written whole, so huge pages waste nothing, and
    // they take a fraction of the time to fault in. They must be aligned.
    const uint64_t least = bytes >= kBaseAlignment ? kBaseAlignment : granule();
    BERTH_ASSIGN_OR_RETURN(
        HostMapping mapping,
        MapAnonymous(bytes, std::max(alignment, least), PROT_NONE));
    madvise(mapping.get(), bytes, MADV_HUGEPAGE);
    return std::make_unique<FaultingPages>(std::move(mapping), page_bytes);
  }

  absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) override {
    BERTH_ASSIGN_OR_RETURN(
        HostMapping mapping,
        MapSmallPages(bytes, granule(), PROT_READ | PROT_WRITE));
    return std::make_unique<CpuSlab>(std::move(mapping));
  }

  absl::StatusOr<std::unique_ptr<Region>> AllocateShareable(
      uint64_t bytes, uint64_t alignment) override {
    FileDescriptor file = MakeMemoryFile();
    // Seal the size, or one process could shrink the file and crash the other.
    if (file.get() < 0 ||
        ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
        fcntl(file.get(), F_ADD_SEALS,
              F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      return SystemError(absl::StatusCode::kResourceExhausted,
                         "cannot make a memory file");
    }
    BERTH_ASSIGN_OR_RETURN(
        HostMapping mapping,
        SharedSlab::Map(file.get(), bytes, std::max(alignment, granule())));
    return std::make_unique<SharedSlab>(std::move(mapping), std::move(file));
  }

  absl::StatusOr<std::unique_ptr<Region>> Import(int descriptor,
                                                 uint64_t bytes) override {
    const int seals = fcntl(descriptor, F_GET_SEALS);
    struct stat file = {};
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
        fstat(descriptor, &file) != 0) {
      return absl::InvalidArgumentError(
          "it is not a buffer that a cpu device exported");
    }
    if (static_cast<uint64_t>(file.st_size) != bytes) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "its pages come to %d bytes, not %d", file.st_size, bytes));
    }
    BERTH_ASSIGN_OR_RETURN(HostMapping mapping,
                           SharedSlab::Map(descriptor, bytes, granule()));
    return std::make_unique<CpuSlab>(std::move(mapping));
  }
};

}  // namespace

std::shared_ptr<MemorySource> MakeMemorySource() {
  return std::make_shared<CpuMemory>();
}

bool HasMemoryFiles() { return MakeMemoryFile().get() >= 0; }

}  // namespace berth::internal::cpu
