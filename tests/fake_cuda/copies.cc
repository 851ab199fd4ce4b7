// The driver calls that copy and fill memory. Addresses are checked at the
// call, and looked up again when the work runs.

#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "fake_cuda/capture.h"
#include "fake_cuda/contexts.h"
#include "fake_cuda/entry_points.h"
#include "fake_cuda/memory_accessor.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

// A pageable upload up to this size is buffered; a larger one blocks its call.
constexpr uint64_t kMaxBufferedBytes = uint64_t{1} << 20;

enum class Side { kAnywhere, kOnHost, kOnDevice };

// One end of a copy as the caller gave it.
struct Operand {
  uint64_t address;
  Side side;
  // The GPU that needs access, for a peer copy. Otherwise the stream's GPU.
  std::optional<int> gpu = std::nullopt;
};

Operand OnHost(const void* pointer) {
  return {AddressOf(pointer), Side::kOnHost};
}
Operand OnDevice(uint64_t address) { return {address, Side::kOnDevice}; }
Operand Anywhere(uint64_t address) { return {address, Side::kAnywhere}; }

struct CheckedCopy {
  GpuAddress to;
  GpuAddress from;
  uint64_t bytes;
};

// Catches null and freed device pointers, which would pass for pageable ones.
bool IsMappedInProcess(uint64_t address, uint64_t bytes) {
  const uint64_t offset = address % kPageBytes;
  return address + bytes > address &&
         msync(PointerTo(address - offset), offset + bytes, MS_ASYNC) == 0;
}

bool IsPageable(const State& state, int gpu, uint64_t address, uint64_t bytes) {
  if (const MemoryRegion* region = FindOverlap(state, address, bytes)) {
    // Other contexts do not know of a registration that is not portable.
    if (region->kind != MemoryRegion::Kind::kRegistration ||
        region->context == gpu ||
        (region->register_flags & CU_MEMHOSTREGISTER_PORTABLE) != 0) {
      return false;
    }
  }
  return FindReservation(state, address) == nullptr &&
         IsMappedInProcess(address, bytes);
}

bool IsOnHost(const State& state, const GpuAddress& endpoint) {
  return endpoint.pageable ||
         FindRegion(state, endpoint.address)->location() == kHost;
}

CUresult CheckOperand(const State& state, const FakeStream& stream,
                      const Operand& operand, uint64_t bytes, AccessMode access,
                      GpuAddress& endpoint) {
  const int gpu = operand.gpu.value_or(stream.gpu);
  endpoint = {operand.address, gpu,
              IsPageable(state, gpu, operand.address, bytes)};
  if (!Translate(state, Engine::kCopy, endpoint, bytes, access).has_value()) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Side side = IsOnHost(state, endpoint) ? Side::kOnHost : Side::kOnDevice;
  return operand.side == side || operand.side == Side::kAnywhere
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult CheckCopy(const State& state, const FakeStream& stream,
                   const Operand& to, const Operand& from, uint64_t bytes,
                   CheckedCopy& copy) {
  copy.bytes = bytes;
  FAKE_CUDA_TRY(
      CheckOperand(state, stream, to, bytes, AccessMode::kWrite, copy.to));
  return CheckOperand(state, stream, from, bytes, AccessMode::kRead, copy.from);
}

// Finds the stream, and fails if another context is current. That works only
// sometimes on a real driver. Having no current context is fine.
CUresult FindCopyStream(State& state, CUstream handle,
                        std::shared_ptr<FakeStream>& stream) {
  FAKE_CUDA_TRY(FindStream(state, handle, stream));
  return BoundGpu(state).value_or(stream->gpu) == stream->gpu
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_HANDLE;
}

CUresult RunCopies(State& state, FakeStream& stream, Engine engine,
                   const std::vector<CheckedCopy>& copies) {
  MemoryAccessor accessor(state, stream.gpu, engine);
  std::vector<MemoryAccessor::Move> moves;
  for (const CheckedCopy& copy : copies) {
    FAKE_CUDA_TRY(accessor.Plan(copy.to, copy.from, copy.bytes, moves));
  }
  std::shuffle(moves.begin(), moves.end(), stream.random);
  {
    const Unlocked unlocked;
    for (const MemoryAccessor::Move& move : moves) {
      std::memmove(PointerTo(move.to), PointerTo(move.from), move.bytes);
    }
  }
  return accessor.Outcome();
}

// `buffer` is whatever must live until the copies have run.
CUresult SubmitCopies(State& state, const std::shared_ptr<FakeStream>& stream,
                      Engine engine, std::vector<CheckedCopy> copies, bool wait,
                      std::shared_ptr<void> buffer = nullptr) {
  auto run = [engine, copies = std::move(copies), buffer = std::move(buffer)](
                 State& later, FakeStream& runner) {
    return RunCopies(later, runner, engine, copies);
  };
  FAKE_CUDA_TRY(
      Submit(state, stream, {Operation::Kind::kCopy, std::move(run)}));
  if (!wait || stream->capture.has_value()) return CUDA_SUCCESS;
  return WaitFor(state, EndOf(stream));
}

CUresult CopyAsync(State& state, const Operand& to, const Operand& from,
                   uint64_t bytes, CUstream handle) {
  std::shared_ptr<FakeStream> stream;
  FAKE_CUDA_TRY(FindCopyStream(state, handle, stream));
  if (bytes == 0) return CUDA_SUCCESS;
  CheckedCopy copy = {};
  FAKE_CUDA_TRY(CheckCopy(state, *stream, to, from, bytes, copy));
  const bool host_to_host =
      IsOnHost(state, copy.to) && IsOnHost(state, copy.from);
  if (!state.config.pageable_copies_block)
    return SubmitCopies(state, stream, Engine::kCopy, {copy}, host_to_host);
  // A graph reads its source anew at each launch.
  if (copy.from.pageable && !host_to_host && bytes <= kMaxBufferedBytes &&
      !stream->capture.has_value()) {
    const std::byte* source = PointerTo(from.address);
    auto buffer =
        std::make_shared<std::vector<std::byte>>(source, source + bytes);
    copy.from.address = AddressOf(buffer->data());
    return SubmitCopies(state, stream, Engine::kCopy, {copy}, /*wait=*/false,
                        std::move(buffer));
  }
  const bool wait = host_to_host || copy.to.pageable || copy.from.pageable;
  return SubmitCopies(state, stream, Engine::kCopy, {copy}, wait);
}

CUresult CopyAndWait(State& state, const Operand& to, const Operand& from,
                     uint64_t bytes) {
  std::shared_ptr<FakeStream> stream;
  FAKE_CUDA_TRY(FindStream(state, CU_STREAM_LEGACY, stream));
  FAKE_CUDA_TRY(CheckUnsafeCall(state));
  FAKE_CUDA_TRY(CopyAsync(state, to, from, bytes, CU_STREAM_LEGACY));
  return WaitFor(state, EndOf(stream));
}

struct BatchCallArguments {
  const CUdeviceptr* to;
  const CUdeviceptr* from;
  const size_t* sizes;
  size_t count;
  const CUmemcpyAttributes* attributes;
  const size_t* attribute_starts;
  size_t attribute_count;
};

bool IsWellFormed(const BatchCallArguments& batch) {
  if (batch.to == nullptr || batch.from == nullptr || batch.sizes == nullptr ||
      batch.attributes == nullptr || batch.attribute_starts == nullptr ||
      batch.attribute_count == 0 || batch.attribute_count > batch.count) {
    return false;
  }
  for (size_t i = 0; i < batch.attribute_count; ++i) {
    const size_t start = batch.attribute_starts[i];
    const bool rises =
        i == 0 ? start == 0 : start > batch.attribute_starts[i - 1];
    const CUmemcpySrcAccessOrder order = batch.attributes[i].srcAccessOrder;
    if (!rises || start >= batch.count ||
        order < CU_MEMCPY_SRC_ACCESS_ORDER_STREAM ||
        order > CU_MEMCPY_SRC_ACCESS_ORDER_ANY) {
      return false;
    }
  }
  return true;
}

CUresult CopyBatch(State& state, const BatchCallArguments& batch,
                   CUstream handle, size_t* failed_index) {
  if (failed_index != nullptr) {
    *failed_index = std::numeric_limits<size_t>::max();
  }
  std::shared_ptr<FakeStream> stream;
  FAKE_CUDA_TRY(FindCopyStream(state, handle, stream));
  if (stream->kind == FakeStream::Kind::kLegacy || !IsWellFormed(batch)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (stream->capture.has_value()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  std::vector<CheckedCopy> copies(batch.count);
  bool wait = false;
  for (size_t i = 0; i < batch.count; ++i) {
    if (batch.sizes[i] == 0 ||
        CheckCopy(state, *stream, Anywhere(batch.to[i]),
                  Anywhere(batch.from[i]), batch.sizes[i],
                  copies[i]) != CUDA_SUCCESS) {
      if (failed_index != nullptr) *failed_index = i;
      return CUDA_ERROR_INVALID_VALUE;
    }
    wait = wait || copies[i].to.pageable || copies[i].from.pageable;
  }
  return SubmitCopies(state, stream, Engine::kBatch, std::move(copies),
                      wait && state.config.pageable_copies_block);
}

Operation Fill(const GpuAddress& to, unsigned char value, uint64_t bytes) {
  return {Operation::Kind::kCopy, [=](State& state, FakeStream& stream) {
            MemoryAccessor accessor(state, stream.gpu, Engine::kCopy);
            const auto spans = accessor.Use(to, bytes, AccessMode::kWrite);
            if (!spans.has_value()) return CUDA_ERROR_ILLEGAL_ADDRESS;
            for (const Span& span : *spans) {
              const Unlocked unlocked;
              std::memset(PointerTo(span.shadow), value, span.bytes);
            }
            return accessor.Outcome();
          }};
}

}  // namespace

extern "C" {

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void* src, size_t count,
                              CUstream stream) {
  return Call("cuMemcpyHtoDAsync", [&](State& state) {
    return CopyAsync(state, OnDevice(dst), OnHost(src), count, stream);
  });
}

CUresult cuMemcpyDtoHAsync_v2(void* dst, CUdeviceptr src, size_t count,
                              CUstream stream) {
  return Call("cuMemcpyDtoHAsync", [&](State& state) {
    return CopyAsync(state, OnHost(dst), OnDevice(src), count, stream);
  });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dst, CUdeviceptr src, size_t count,
                              CUstream stream) {
  return Call("cuMemcpyDtoDAsync", [&](State& state) {
    return CopyAsync(state, OnDevice(dst), OnDevice(src), count, stream);
  });
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t count,
                       CUstream stream) {
  return Call("cuMemcpyAsync", [&](State& state) {
    return CopyAsync(state, Anywhere(dst), Anywhere(src), count, stream);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext dstContext,
                           CUdeviceptr src, CUcontext srcContext, size_t count,
                           CUstream stream) {
  return Call("cuMemcpyPeerAsync", [&](State& state) {
    const Operand to = {dst, Side::kOnDevice, GpuOf(state, dstContext)};
    const Operand from = {src, Side::kOnDevice, GpuOf(state, srcContext)};
    for (const std::optional<int>& gpu : {to.gpu, from.gpu}) {
      if (!gpu.has_value()) return CUDA_ERROR_INVALID_CONTEXT;
      FAKE_CUDA_TRY(CheckContext(state, *gpu));
    }
    return CopyAsync(state, to, from, count, stream);
  });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dst, const void* src, size_t count) {
  return Call("cuMemcpyHtoD", [&](State& state) {
    return CopyAndWait(state, OnDevice(dst), OnHost(src), count);
  });
}

CUresult cuMemcpyDtoH_v2(void* dst, CUdeviceptr src, size_t count) {
  return Call("cuMemcpyDtoH", [&](State& state) {
    return CopyAndWait(state, OnHost(dst), OnDevice(src), count);
  });
}

CUresult cuMemcpyBatchAsync(CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes,
                            size_t count, CUmemcpyAttributes* attrs,
                            size_t* idxs, size_t num, size_t* fail,
                            CUstream stream) {
  return Call("cuMemcpyBatchAsync", [&](State& state) {
    return CopyBatch(state, {dsts, srcs, sizes, count, attrs, idxs, num},
                     stream, fail);
  });
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr* dsts, CUdeviceptr* srcs,
                               size_t* sizes, size_t count,
                               CUmemcpyAttributes* attrs, size_t* idxs,
                               size_t num, CUstream stream) {
  return Call("cuMemcpyBatchAsync", [&](State& state) {
    return CopyBatch(state, {dsts, srcs, sizes, count, attrs, idxs, num},
                     stream, nullptr);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char uc, size_t n,
                         CUstream stream) {
  return Call("cuMemsetD8Async", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindCopyStream(state, stream, found));
    if (n == 0) return CUDA_SUCCESS;
    GpuAddress to = {};
    FAKE_CUDA_TRY(
        CheckOperand(state, *found, Anywhere(dst), n, AccessMode::kWrite, to));
    if (to.pageable) return CUDA_ERROR_INVALID_VALUE;
    return Submit(state, found, Fill(to, uc, n));
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
