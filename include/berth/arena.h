#ifndef BERTH_ARENA_H_
#define BERTH_ARENA_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/device.h"
#include "berth/stream_view.h"

namespace berth {

namespace internal {
struct ArenaAccess;
// CU_STREAM_PER_THREAD: one handle for a different stream on each thread.
inline constexpr uintptr_t kPerThreadStream = 2;
}  // namespace internal

struct ArenaOptions {
  // The size of the slabs: the large blocks that the arena takes from the
  // device and suballocates. A larger request gets a slab of its own size.
  size_t slab_bytes = size_t{32} << 20;
  // The slabs are allocated for this tenant, and count against its quota.
  std::string tenant = {};
};

// A synchronous, stream-ordered allocator for hot loops and for other
// libraries' allocator hooks. The arena leases large blocks (slabs) from a
// device, and suballocates them on the caller's thread. The slabs count as used
// memory on the device, and empty slabs are returned to the device when another
// request needs the memory. Thread-safe.
//
// A berth::Stream may be dropped at any time. Before destroying a stream of
// your own, such as a cudaStream_t, pass it to Forget or destroy the arena.
//
// Allocate and Free give InvalidArgument for a stream that is capturing a
// graph, whose replays would use the memory after its free. They also give
// InvalidArgument for the per-thread default stream, which includes stream 0
// and `{}` in code that is compiled with --default-stream per-thread.
//
// The arena never waits for a stream of another back end, such as a CUDA stream
// on a cpu device: it uses that stream's handle only to group allocations. A
// default stream that names no device means the default stream of the arena's
// device, whichever device is current.
class Arena {
 public:
  // If `device` is invalid, Allocate returns device.status(). Calls on a
  // moved-from arena return FailedPrecondition.
  explicit Arena(const Device& device, ArenaOptions options = {});
  Arena(Arena&&) noexcept = default;
  Arena& operator=(Arena&& other) noexcept;
  // Frees all the arena's memory once the work now queued on its streams has
  // finished. Blocks only if a Free on a stream other than the allocation's is
  // still waiting for that stream, if the service has been shut down, or if the
  // service's request queue is full.
  ~Arena();

  // Returns memory that work on `stream` may use from now until Free; null for
  // 0 bytes. Blocks only to lease a slab, and then fails as Device::Allocate
  // does. If the device is full, the call may wait for the work on `stream`, so
  // as to reuse the empty slabs cached for that stream.
  [[gnu::always_inline]] absl::StatusOr<void*> Allocate(
      size_t bytes, StreamView stream = {}, size_t alignment = 256) {
    ResolveDefault(stream);
    return AllocateOn(bytes, stream, alignment);
  }

  // Frees `pointer` after the work now on `stream`, which must come after every
  // use of the memory. No event is recorded if `stream` is the stream that was
  // passed to Allocate. Null is ignored, and a pointer that is not live in this
  // arena is InvalidArgument. After any other failure the memory is still
  // allocated.
  [[gnu::always_inline]] absl::Status Free(void* pointer,
                                           StreamView stream = {}) {
    ResolveDefault(stream);
    return FreeOn(pointer, stream);
  }

  // Makes the arena stop using `stream`, so that you can destroy the stream.
  // Live allocations made on it can then be freed on another stream. Fails if
  // no event can be recorded on `stream`, as during a graph capture, and the
  // stream must then be kept.
  absl::Status Forget(StreamView stream);

  // Returns the idle slabs to the device now.
  void Trim();

  // The bytes in live allocations, each rounded up to a multiple of 256.
  uint64_t allocated_bytes() const;
  // The bytes in slabs.
  uint64_t leased_bytes() const;

 private:
  friend struct internal::ArenaAccess;
  class State;

  // What stream 0 means depends on the caller's compiler flags. This function
  // and its callers are always inlined, so that one program can mix files
  // compiled with and without --default-stream per-thread.
  [[gnu::always_inline]] static void ResolveDefault(
      [[maybe_unused]] StreamView& stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (stream.handle() == nullptr && stream.ordinal() < 0)
      stream = reinterpret_cast<CUstream_st*>(internal::kPerThreadStream);
#endif
  }
  absl::StatusOr<void*> AllocateOn(size_t bytes, const StreamView& stream,
                                   size_t alignment);
  absl::Status FreeOn(void* pointer, const StreamView& stream);

  std::shared_ptr<State> state_;
};

}  // namespace berth

#endif  // BERTH_ARENA_H_
