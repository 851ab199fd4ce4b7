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
  // The size of the slabs that are leased from the device. A larger request
  // gets a slab of its own size.
  size_t slab_bytes = size_t{32} << 20;
  // The slabs are allocated for this tenant, and count against its quota.
  std::string tenant = {};
};

// A synchronous, stream-ordered allocator for hot loops and for other
// libraries' allocator hooks. It leases slabs from a device, and suballocates
// them on the caller's thread. The slabs count in the device's load, and idle
// ones are returned when another request needs the memory. Thread-safe.
//
// A berth::Stream may be dropped at any time. Before destroying a stream of
// your own, such as a cudaStream_t, pass it to Forget or destroy the arena.
//
// Allocate and Free give InvalidArgument for a stream that is capturing a
// graph, whose replays would use the memory after its free. They also do for
// the per-thread default stream, which includes stream 0 and `{}` in code that
// is compiled with --default-stream per-thread.
//
// A stream of another back end, such as CUDA's on a cpu device, is only a
// label: the arena never waits for it. A default stream that names no device
// means that of the arena's device, whichever device is current.
class Arena {
 public:
  // If `device` is invalid, Allocate gives its status. An arena that was moved
  // from gives FailedPrecondition.
  explicit Arena(const Device& device, ArenaOptions options = {});
  Arena(Arena&&) noexcept = default;
  Arena& operator=(Arena&& other) noexcept;
  // Frees all the memory once the work now on its streams has finished. Blocks
  // only for a pending Free on another stream than the allocation's, or if the
  // service has been shut down or its queue is full.
  ~Arena();

  // Returns memory that work on `stream` may use from now until Free; null for
  // 0 bytes. Blocks only to lease a slab, and then fails as Device::Allocate
  // does. On a full device it may wait for `stream`, to reuse its idle slabs.
  [[gnu::always_inline]] absl::StatusOr<void*> Allocate(
      size_t bytes, StreamView stream = {}, size_t alignment = 256) {
    ResolveDefault(stream);
    return AllocateOn(bytes, stream, alignment);
  }

  // Frees `pointer` after the work now on `stream`, which must come after every
  // use of the memory. On the allocation's own stream no event is recorded.
  // Null is ignored, and a pointer that is not live in this arena is
  // InvalidArgument. After any other failure the memory is still allocated.
  [[gnu::always_inline]] absl::Status Free(void* pointer,
                                           StreamView stream = {}) {
    ResolveDefault(stream);
    return FreeOn(pointer, stream);
  }

  // Stops using `stream`, so that you can destroy it. Its live allocations can
  // be freed on another stream. Fails if no event can be recorded on `stream`,
  // as during a graph capture, and the stream must then be kept.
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

  // What stream 0 means depends on the caller's compiler flags. This and its
  // callers are always inlined, so one program can have files of both kinds.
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
