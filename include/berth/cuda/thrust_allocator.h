// An Arena as an allocator for Thrust. It needs Thrust's headers.

#ifndef BERTH_CUDA_THRUST_ALLOCATOR_H_
#define BERTH_CUDA_THRUST_ALLOCATOR_H_

#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>

#include <cstddef>
#include <type_traits>

#include "berth/arena.h"
#include "berth/internal/arena_adapter.h"
#include "berth/stream_view.h"

// With this flag stream 0 is the per-thread stream, which an Arena refuses.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#error "An Arena cannot be used with --default-stream per-thread"
#endif

namespace berth {

// An allocator for a thrust::device_vector, and for an algorithm's temporary
// storage:
//
//   ThrustAllocator<char> scratch(arena, stream);
//   thrust::sort(thrust::cuda::par(scratch).on(stream), first, last);
//
// Only work on `stream` may use the memory without synchronising first. Thrust
// fills and copies a device_vector on the default stream, so a vector's
// allocator must have the default `stream`. The arena must outlive the
// allocator and its allocations. Copyable and thread-safe.
//
// Allocating throws std::bad_alloc, with the reason in what(). A deallocation
// that the arena refuses is logged.
template <typename T>
class ThrustAllocator {
 public:
  using value_type = T;
  using pointer = thrust::device_ptr<T>;
  using const_pointer = thrust::device_ptr<const T>;
  using reference = thrust::device_reference<T>;
  using const_reference = thrust::device_reference<const T>;
  using size_type = size_t;
  using difference_type = ptrdiff_t;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  explicit ThrustAllocator(Arena& arena, StreamView stream = {})
      : arena_(&arena), stream_(stream) {}
  template <typename U>
  // NOLINTNEXTLINE(google-explicit-constructor): allocators must convert.
  ThrustAllocator(const ThrustAllocator<U>& other)
      : arena_(other.arena_), stream_(other.stream_) {}

  pointer allocate(size_t count) {
    return pointer(static_cast<T*>(internal::AllocateOrThrow(
        *arena_, count, sizeof(T), alignof(T), stream_)));
  }
  void deallocate(pointer memory, size_t /*count*/) noexcept {
    internal::FreeOrLog(*arena_, memory.get(), stream_);
  }

  friend bool operator==(const ThrustAllocator&,
                         const ThrustAllocator&) = default;

 private:
  template <typename U>
  friend class ThrustAllocator;

  Arena* arena_;
  StreamView stream_;
};

}  // namespace berth

#endif  // BERTH_CUDA_THRUST_ALLOCATOR_H_
