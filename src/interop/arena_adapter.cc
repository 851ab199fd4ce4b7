#include "berth/internal/arena_adapter.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <string>

#include "allocators/arena_access.h"
#include "berth/stream.h"
#include "core/log.h"
#include "core/size.h"

namespace berth::internal {
namespace {

constexpr size_t kCudaAlignment = 256;

class AllocationError final : public std::bad_alloc {
 public:
  explicit AllocationError(const absl::Status& status)
      : text_(std::make_shared<std::string>("berth: " + status.ToString())) {}

  const char* what() const noexcept override { return text_->c_str(); }

 private:
  // Shared, because copying an exception must not throw.
  std::shared_ptr<const std::string> text_;
};

}  // namespace

void ThrowBadAlloc(const absl::Status& status) {
  throw AllocationError(status);
}

void* AllocateOrThrow(Arena& arena, size_t count, size_t element_bytes,
                      size_t alignment, StreamView stream) {
  const absl::StatusOr<uint64_t> bytes = BytesOf(count, element_bytes);
  if (!bytes.ok()) ThrowBadAlloc(bytes.status());
  const absl::StatusOr<void*> pointer =
      arena.Allocate(*bytes, stream, std::max(alignment, kCudaAlignment));
  if (!pointer.ok()) ThrowBadAlloc(pointer.status());
  return *pointer;
}

void* AllocateSyncOrThrow(Arena& arena, size_t bytes, size_t alignment) {
  void* const pointer = AllocateOrThrow(arena, bytes, 1, alignment, {});
  const absl::StatusOr<Stream> stream =
      Stream::Wrap(ArenaAccess::DeviceOf(arena));
  // A back end without streams has no queued work to wait for.
  if (absl::IsUnimplemented(stream.status())) return pointer;
  const absl::Status idle =
      stream.ok() ? stream->Synchronize() : stream.status();
  if (idle.ok()) return pointer;
  FreeOrLog(arena, pointer, {});
  ThrowBadAlloc(idle);
}

void FreeOrLog(Arena& arena, void* pointer, StreamView stream) noexcept {
  LogIfFailed(arena.Free(pointer, stream));
}

void LogIfFailed(const absl::Status& status) noexcept {
  if (status.ok()) return;
  Log(LogLevel::kError, status.ToString());
}

}  // namespace berth::internal
