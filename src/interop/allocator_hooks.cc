#include "berth/allocator_hooks.h"

#include "berth/internal/arena_adapter.h"
#include "interop/process_arenas.h"

namespace {
using berth::internal::LogIfFailed;
using berth::internal::ProcessArenas;
using Reuse = ProcessArenas::Reuse;

void* AllocateOrThrow(int gpu, size_t bytes, void* stream, Reuse reuse) {
  const absl::StatusOr<void*> pointer = ProcessArenas::Get().Allocate(
      gpu, bytes, static_cast<CUstream_st*>(stream), reuse);
  if (!pointer.ok()) berth::internal::ThrowBadAlloc(pointer.status());
  return *pointer;
}

void FreeOrLog(int gpu, void* pointer, void* stream, Reuse reuse) {
  LogIfFailed(ProcessArenas::Get().Free(
      gpu, pointer, static_cast<CUstream_st*>(stream), reuse));
}

}  // namespace

void* berth_torch_alloc(size_t bytes, int gpu, CUstream_st* stream) {
  return AllocateOrThrow(gpu, bytes, stream, Reuse::kAfterAllWork);
}

void berth_torch_free(void* pointer, size_t /*bytes*/, int gpu,
                      CUstream_st* stream) {
  FreeOrLog(gpu, pointer, stream, Reuse::kAfterAllWork);
}

void* berth_cupy_alloc(void* stream, size_t bytes, int gpu) {
  return AllocateOrThrow(gpu, bytes, stream, Reuse::kAfterAllWork);
}

void berth_cupy_free(void* stream, void* pointer, int gpu) {
  FreeOrLog(gpu, pointer, stream, Reuse::kAfterAllWork);
}

void* berth_torch_alloc_ordered(size_t bytes, int gpu, CUstream_st* stream) {
  return AllocateOrThrow(gpu, bytes, stream, Reuse::kInStreamOrder);
}

void berth_torch_free_ordered(void* pointer, size_t /*bytes*/, int gpu,
                              CUstream_st* stream) {
  FreeOrLog(gpu, pointer, stream, Reuse::kInStreamOrder);
}

void* berth_cupy_alloc_ordered(void* stream, size_t bytes, int gpu) {
  return AllocateOrThrow(gpu, bytes, stream, Reuse::kInStreamOrder);
}

void berth_cupy_free_ordered(void* stream, void* pointer, int gpu) {
  FreeOrLog(gpu, pointer, stream, Reuse::kInStreamOrder);
}

void berth_torch_record_stream(void* pointer, CUstream_st* stream) {
  ProcessArenas::Get().RecordStream(pointer, stream);
}

void berth_empty_cache() { LogIfFailed(ProcessArenas::Get().EmptyCaches()); }

size_t berth_allocated_bytes(int gpu) {
  const berth::Arena* const arena = ProcessArenas::Get().Find(gpu);
  return arena != nullptr ? arena->allocated_bytes() : 0;
}
