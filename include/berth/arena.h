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
}  // namespace internal

struct ArenaOptions {
  // How much is leased from the device at a time, for smaller requests.
  size_t slab_bytes = size_t{32} << 20;
  // The slabs are allocated for this tenant, and count against its quota.
  std::string tenant = {};
};

// A synchronous, stream-ordered allocator for hot loops and for other
// libraries' allocator hooks. It leases slabs from a device and carves them
// without a message. The slabs count in the device's load, and idle ones go
// back when another request needs them. Thread-safe.
//
// A stream must outlive the arena, or be passed to Forget first. Allocate and
// Free give InvalidArgument for the per-thread default stream, and for one that
// is capturing a graph, whose replays would use the memory after its free. A
// stream of another back end, such as CUDA's on a cpu device, is only a label.
// A default stream that names no device is the arena's device's, whichever
// device is current.
class Arena {
 public:
  // It keeps a handle on the device. With an invalid one, Allocate gives its
  // status. An arena that was moved from gives FailedPrecondition.
  explicit Arena(const Device& device, ArenaOptions options = {});
  Arena(Arena&&) noexcept = default;
  Arena& operator=(Arena&& other) noexcept;
  // Frees everything, once the work now on the streams has finished. It waits
  // only for frees on other streams than the allocation's, or after Shutdown.
  ~Arena();

  // Memory that work on `stream` may use from now on; null for 0 bytes. The
  // arena owns it until Free. It blocks only to lease a slab, and then fails as
  // Device::Allocate does. If it takes the stream's idle slabs to make room, it
  // waits for the stream.
  absl::StatusOr<void*> Allocate(size_t bytes, StreamView stream = {},
                                 size_t alignment = 256);

  // Frees `pointer` after the work now on `stream`, which must come after every
  // use. On the allocation's own stream that records no event. Null is
  // ignored, and a pointer that is not live here is InvalidArgument. After any
  // other failure the memory is still allocated.
  absl::Status Free(void* pointer, StreamView stream = {});

  // Lets `stream` be destroyed. What is still live can be freed on another.
  // If this fails, as after Shutdown, the stream must outlive the arena after
  // all.
  absl::Status Forget(StreamView stream);

  // Gives the idle slabs back now.
  void Trim();

  // In live allocations, each rounded up to 256 bytes, and in slabs.
  uint64_t allocated_bytes() const;
  uint64_t leased_bytes() const;

 private:
  friend struct internal::ArenaAccess;
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace berth

#endif  // BERTH_ARENA_H_
