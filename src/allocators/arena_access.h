// What the allocator hooks and adapters need of an Arena beyond its public
// interface.

#ifndef BERTH_ALLOCATORS_ARENA_ACCESS_H_
#define BERTH_ALLOCATORS_ARENA_ACCESS_H_

#include <memory>

#include "absl/status/status.h"
#include "backend/backend.h"
#include "berth/arena.h"
#include "berth/stream_view.h"

namespace berth::internal {

struct ArenaAccess {
  // `arena` must not have been moved from.
  static const Device& DeviceOf(const Arena& arena);
  // Frees `pointer` once `fence` has passed, or now if `fence` is null. Frees
  // with the same `queue` are completed in the order of the calls.
  static absl::Status FreeAfter(Arena& arena, void* pointer, StreamView queue,
                                std::unique_ptr<Fence> fence);
  // Blocks until the frees that are waiting for a fence now are complete.
  static void AwaitEarlierFrees(Arena& arena);
};

}  // namespace berth::internal

#endif  // BERTH_ALLOCATORS_ARENA_ACCESS_H_
