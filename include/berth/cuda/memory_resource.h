// An Arena as a resource for CCCL's cuda::mr. It needs the CUDA Toolkit's
// headers.

#ifndef BERTH_CUDA_MEMORY_RESOURCE_H_
#define BERTH_CUDA_MEMORY_RESOURCE_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cuda/version>

#if CCCL_VERSION < 3001000 && \
    !defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#error "Before CCCL 3.1, define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE"
#endif

#include <cuda/memory_resource>

#include "berth/arena.h"
#include "berth/internal/arena_adapter.h"

// With this flag stream 0 is the per-thread stream, which an Arena refuses.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#error "An Arena cannot be used with --default-stream per-thread"
#endif

namespace berth {

// A stream-ordered, device-accessible resource. It allocates from an Arena,
// which must outlive the resource and its allocations. Arena's rules for
// streams apply here too. Copyable and thread-safe; two resources are equal if
// they share an arena.
//
// Allocating throws std::bad_alloc, with the reason in what(). A deallocation
// that the arena refuses is logged.
class ArenaResource {
 public:
  static constexpr size_t kAlignment = 256;

  explicit ArenaResource(Arena& arena) : arena_(&arena) {}

  // Returns memory that work on `stream` may use until the deallocation.
  void* allocate(::cuda::stream_ref stream, size_t bytes,
                 size_t alignment = kAlignment) {
    return internal::AllocateOrThrow(*arena_, bytes, 1, alignment,
                                     stream.get());
  }
  void deallocate(::cuda::stream_ref stream, void* pointer, size_t /*bytes*/,
                  size_t /*alignment*/ = kAlignment) noexcept {
    internal::FreeOrLog(*arena_, pointer, stream.get());
  }

  // Returns memory that any stream may use. Waits for the default stream of the
  // arena's GPU, where the memory's previous user may still be running.
  void* allocate_sync(size_t bytes, size_t alignment = kAlignment) {
    return internal::AllocateSyncOrThrow(*arena_, bytes, alignment);
  }
  // Frees in order on the default stream, so work that uses the memory on any
  // other stream must already have finished.
  void deallocate_sync(void* pointer, size_t /*bytes*/,
                       size_t /*alignment*/ = kAlignment) noexcept {
    internal::FreeOrLog(*arena_, pointer, {});
  }

#if CCCL_VERSION < 3001000
  // The four functions above, under their names from before CCCL 3.1.
  void* allocate_async(size_t bytes, size_t alignment,
                       ::cuda::stream_ref stream) {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* pointer, size_t bytes, size_t alignment,
                        ::cuda::stream_ref stream) noexcept {
    deallocate(stream, pointer, bytes, alignment);
  }
  void* allocate(size_t bytes, size_t alignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* pointer, size_t bytes, size_t alignment) noexcept {
    deallocate_sync(pointer, bytes, alignment);
  }
#endif

  friend bool operator==(const ArenaResource&, const ArenaResource&) = default;
  friend constexpr void get_property(const ArenaResource&,
                                     ::cuda::mr::device_accessible) noexcept {}

 private:
  Arena* arena_;
};

}  // namespace berth

#endif  // BERTH_CUDA_MEMORY_RESOURCE_H_
