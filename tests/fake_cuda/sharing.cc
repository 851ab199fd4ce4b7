#include "fake_cuda/sharing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <optional>
#include <utility>

namespace fake_cuda::internal {
namespace {

constexpr uint64_t kTrailerMagic = 0xFA4EC0DA'BE47B17E;
constexpr int kSeals = F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;

struct FileTrailer {
  uint64_t magic;
  uint64_t bytes;
  // The GPU's physical index, since ordinals differ between processes, or
  // kHost.
  int physical_gpu;
  int numa_node;
};

bool WriteAt(int file, const void* data, uint64_t bytes, uint64_t offset) {
  return pwrite(file, data, bytes, static_cast<off_t>(offset)) ==
         static_cast<ssize_t>(bytes);
}

// Leaves holes for zeros, so that what was never touched stays uncommitted.
bool WritePages(int file, const Pages& pages) {
  static constexpr std::byte kZeros[kPageBytes] = {};
  for (uint64_t offset = 0; offset < pages.bytes(); offset += kPageBytes) {
    const std::byte* page = PointerTo(pages.shadow() + offset);
    if (std::memcmp(page, kZeros, kPageBytes) != 0 &&
        !WriteAt(file, page, kPageBytes, offset)) {
      return false;
    }
  }
  return true;
}

// Returns nullopt for a descriptor that did not come from an export.
std::optional<FileTrailer> ReadTrailer(int file) {
  struct stat status = {};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
    return std::nullopt;
  FileTrailer trailer = {};
  const off_t offset = status.st_size - off_t{sizeof(trailer)};
  if (pread(file, &trailer, sizeof(trailer), offset) != sizeof(trailer) ||
      trailer.magic != kTrailerMagic ||
      std::cmp_not_equal(trailer.bytes, offset)) {
    return std::nullopt;
  }
  return trailer;
}

// The entry of `state.shared_pages` for the file, created if missing.
std::weak_ptr<Pages>& PagesIn(State& state, int file) {
  struct stat status = {};
  if (fstat(file, &status) != 0) Die("a descriptor was closed during a call");
  std::erase_if(state.shared_pages,
                [](const auto& entry) { return entry.second.expired(); });
  return state.shared_pages[status.st_ino];
}

bool IsInUse(const State& state, const std::shared_ptr<Pages>& pages) {
  return std::ranges::any_of(state.regions, [&](const auto& entry) {
    return entry.second->pages == pages && entry.second->users > 0;
  });
}

CUresult MapFile(State& state, int file, const FileTrailer& trailer,
                 std::shared_ptr<Pages>& pages) {
  int gpu = kHost;
  if (trailer.physical_gpu != kHost) {
    const auto found =
        std::ranges::find(state.gpus, trailer.physical_gpu, &Gpu::physical);
    if (found == state.gpus.end()) return CUDA_ERROR_INVALID_DEVICE;
    gpu = static_cast<int>(found - state.gpus.begin());
  }
  void* memory =
      mmap(nullptr, trailer.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  pages = Pages::Adopt(state, gpu,
                       std::make_unique<Mmap>(AddressOf(memory), trailer.bytes),
                       trailer.numa_node);
  return CUDA_SUCCESS;
}

CUresult CheckHealth(const State& state, const Pages& pages) {
  return pages.gpu() == kHost ? CUDA_SUCCESS
                              : state.gpus[pages.gpu()].sticky_error;
}

}  // namespace

CUresult CheckHandleType(const Config& config, CUmemAllocationHandleType type) {
  const bool supported = type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                         config.virtual_memory && config.posix_fd_export;
  return supported ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult MoveToFile(State& state, const std::shared_ptr<Pages>& pages) {
  const int file = memfd_create("fake_cuda", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  const int gpu = pages->gpu();
  const FileTrailer trailer = {kTrailerMagic, pages->bytes(),
                               gpu == kHost ? kHost : state.gpus[gpu].physical,
                               pages->numa_node()};
  if (!WriteAt(file, &trailer, sizeof(trailer), trailer.bytes) ||
      !WritePages(file, *pages) || fcntl(file, F_ADD_SEALS, kSeals) != 0) {
    close(file);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (mmap(PointerTo(pages->shadow()), trailer.bytes, PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
    Die("cannot move pages to a file");
  }
  pages->set_file(file);
  PagesIn(state, file) = pages;
  return CUDA_SUCCESS;
}

extern "C" {

CUresult cuMemExportToShareableHandle(void* shareable,
                                      CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type,
                                      Flags flags) {
  return Call("cuMemExportToShareableHandle", [&](State& state) {
    FAKE_CUDA_TRY(CheckHandleType(state.config, type));
    const auto found = state.handles.find(handle);
    if (shareable == nullptr || flags != 0 || found == state.handles.end() ||
        !found->second->exportable) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const std::shared_ptr<Pages> pages = found->second->pages;
    FAKE_CUDA_TRY(CheckHealth(state, *pages));
    // Pages get a file only at export, or a full GPU would exhaust descriptors.
    Await(state.changed,
          [&] { return pages->file() >= 0 || !IsInUse(state, pages); });
    if (pages->file() < 0) FAKE_CUDA_TRY(MoveToFile(state, pages));
    const int file = fcntl(pages->file(), F_DUPFD_CLOEXEC, 0);
    if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
    return Output(static_cast<int*>(shareable), file);
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle,
                                        void* osHandle,
                                        CUmemAllocationHandleType type) {
  return Call("cuMemImportFromShareableHandle", [&](State& state) {
    FAKE_CUDA_TRY(CheckHandleType(state.config, type));
    if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (AddressOf(osHandle) > INT_MAX) return CUDA_ERROR_INVALID_HANDLE;
    const int file = static_cast<int>(AddressOf(osHandle));
    const std::optional<FileTrailer> trailer = ReadTrailer(file);
    if (!trailer.has_value()) return CUDA_ERROR_INVALID_HANDLE;
    std::weak_ptr<Pages>& known = PagesIn(state, file);
    std::shared_ptr<Pages> pages = known.lock();
    if (pages == nullptr) FAKE_CUDA_TRY(MapFile(state, file, *trailer, pages));
    known = pages;
    FAKE_CUDA_TRY(CheckHealth(state, *pages));
    *handle = AddAllocation(state, std::move(pages), /*exportable=*/false);
    state.handles[*handle]->imported = true;
    return CUDA_SUCCESS;
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
