// Not part of the public interface: turns an Arena's statuses into exceptions
// and log lines, for libraries whose allocators cannot return a status.

#ifndef BERTH_INTERNAL_ARENA_ADAPTER_H_
#define BERTH_INTERNAL_ARENA_ADAPTER_H_

#include <cstddef>

#include "absl/status/status.h"
#include "berth/arena.h"
#include "berth/stream_view.h"

namespace berth::internal {

// Throws a std::bad_alloc whose what() has the status.
[[noreturn]] void ThrowBadAlloc(const absl::Status& status);

// Allocates `count` elements, aligned to at least 256 bytes as cudaMalloc does.
void* AllocateOrThrow(Arena& arena, size_t count, size_t element_bytes,
                      size_t alignment, StreamView stream);
// Allocates on the default stream of the arena's device, and then waits for
// that stream, where the memory's previous user may still be running.
void* AllocateSyncOrThrow(Arena& arena, size_t bytes, size_t alignment);

void FreeOrLog(Arena& arena, void* pointer, StreamView stream) noexcept;
void LogIfFailed(const absl::Status& status) noexcept;

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_ARENA_ADAPTER_H_
