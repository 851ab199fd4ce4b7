// The driver calls for streams and events.

#include <cuda.h>

#include <chrono>
#include <memory>
#include <optional>

#include "fake_cuda/capture.h"
#include "fake_cuda/contexts.h"
#include "fake_cuda/entry_points.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

CUresult NewStream(State& state, CUstream* handle, unsigned int flags) {
  int gpu = 0;
  FAKE_CUDA_TRY(CurrentGpu(state, gpu));
  if (handle == nullptr || flags > CU_STREAM_NON_BLOCKING) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const FakeStream::Kind kind = flags == CU_STREAM_NON_BLOCKING
                                    ? FakeStream::Kind::kNonBlocking
                                    : FakeStream::Kind::kBlocking;
  return Output(handle, CreateStream(state, gpu, kind)->handle);
}

// Copies the event, because another thread may destroy it during a wait.
CUresult FindEvent(const State& state, CUevent handle, FakeEvent& event) {
  const auto found = state.events.find(handle);
  if (found == state.events.end()) return CUDA_ERROR_INVALID_HANDLE;
  event = found->second;
  return CheckContext(state, event.gpu);
}

// Finds the stream position that a query or a synchronize call waits for.
CUresult PositionOf(State& state, CUstream handle, StreamPosition& position) {
  std::shared_ptr<FakeStream> stream;
  FAKE_CUDA_TRY(FindStream(state, handle, stream));
  FAKE_CUDA_TRY(CheckNotCapturing(*stream));
  position = EndOf(stream);
  return CheckUnsafeCall(state);
}

CUresult PositionOf(State& state, CUevent handle, StreamPosition& position) {
  FakeEvent event;
  FAKE_CUDA_TRY(FindEvent(state, handle, event));
  if (event.recorded_in_capture) {
    CheckNotCapturing(*event.last_record.stream);
    return CUDA_ERROR_CAPTURED_EVENT;
  }
  position = event.last_record;
  return CheckUnsafeCall(state);
}

template <typename Handle>
CUresult Query(State& state, Handle handle) {
  StreamPosition position;
  FAKE_CUDA_TRY(PositionOf(state, handle, position));
  return position.Reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

template <typename Handle>
CUresult Synchronize(State& state, Handle handle) {
  StreamPosition position;
  FAKE_CUDA_TRY(PositionOf(state, handle, position));
  return WaitFor(state, position);
}

// Makes the operation that notes the time when a timing event is reached.
Operation Stamp(FakeEvent& event) {
  if (!event.timed) return {};
  event.time = std::make_shared<std::chrono::steady_clock::time_point>();
  return {.run = [time = event.time](State&, FakeStream&) {
    *time = std::chrono::steady_clock::now();
    return CUDA_SUCCESS;
  }};
}

CUresult FindTimedEvent(const State& state, CUevent handle, FakeEvent& event) {
  FAKE_CUDA_TRY(FindEvent(state, handle, event));
  if (event.time == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (!event.recorded_in_capture) return CUDA_SUCCESS;
  CheckNotCapturing(*event.last_record.stream);
  return CUDA_ERROR_CAPTURED_EVENT;
}

}  // namespace

extern "C" {

CUresult cuStreamCreate(CUstream* stream, unsigned int flags) {
  return Call("cuStreamCreate",
              [&](State& state) { return NewStream(state, stream, flags); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned int flags,
                                    int /*priority*/) {
  return Call("cuStreamCreateWithPriority",
              [&](State& state) { return NewStream(state, stream, flags); });
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  return Call("cuStreamDestroy", [&](State& state) {
    if (!state.streams.contains(stream)) return CUDA_ERROR_INVALID_HANDLE;
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    DestroyStream(state, *found);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* ctx) {
  return Call("cuStreamGetCtx", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    return Output(ctx, ContextOf(found->gpu));
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return Call("cuStreamQuery",
              [&](State& state) { return Query(state, stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return Call("cuStreamSynchronize",
              [&](State& state) { return Synchronize(state, stream); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags) {
  return Call("cuStreamWaitEvent", [&](State& state) {
    std::shared_ptr<FakeStream> waiter;
    FAKE_CUDA_TRY(FindStream(state, stream, waiter));
    FakeEvent awaited;
    FAKE_CUDA_TRY(FindEvent(state, event, awaited));
    if (flags > CU_EVENT_WAIT_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
    // The real driver would draw the waiter into the capture.
    if (awaited.recorded_in_capture && !waiter->capture.has_value()) {
      CheckNotCapturing(*awaited.last_record.stream);
      return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    // A graph cannot depend on work outside it.
    if (waiter->capture.has_value() && !awaited.recorded_in_capture &&
        awaited.last_record.stream != nullptr &&
        flags != CU_EVENT_WAIT_EXTERNAL) {
      CheckNotCapturing(*waiter);
      return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    return Submit(state, waiter,
                  {.after = {awaited.last_record}, .waits_for_event = true});
  });
}

CUresult cuEventCreate(CUevent* event, unsigned int flags) {
  return Call("cuEventCreate", [&](State& state) {
    constexpr unsigned int kKnownFlags = CU_EVENT_BLOCKING_SYNC |
                                         CU_EVENT_DISABLE_TIMING |
                                         CU_EVENT_INTERPROCESS;
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    if ((flags & ~kKnownFlags) != 0) return CUDA_ERROR_INVALID_VALUE;
    FAKE_CUDA_TRY(Output(event, NewHandle<CUevent>()));
    state.events[*event] = {.gpu = gpu,
                            .timed = (flags & CU_EVENT_DISABLE_TIMING) == 0};
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy_v2(CUevent event) {
  return Call("cuEventDestroy", [&](State& state) {
    FakeEvent found;
    FAKE_CUDA_TRY(FindEvent(state, event, found));
    state.events.erase(event);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return Call("cuEventRecord", [&](State& state) {
    std::shared_ptr<FakeStream> recorder;
    FAKE_CUDA_TRY(FindStream(state, stream, recorder));
    FakeEvent found;
    FAKE_CUDA_TRY(FindEvent(state, event, found));
    if (found.gpu != recorder->gpu) return CUDA_ERROR_INVALID_HANDLE;
    FAKE_CUDA_TRY(Submit(state, recorder, Stamp(found)));
    if (!state.events.contains(event)) return CUDA_ERROR_INVALID_HANDLE;
    found.last_record = EndOf(recorder);
    found.recorded_in_capture = recorder->capture.has_value();
    state.events[event] = found;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxRecordEvent(CUcontext ctx, CUevent event) {
  return Call("cuCtxRecordEvent", [&](State& state) {
    if (state.config.version < 12050) Die("cuCtxRecordEvent needs CUDA 12.5");
    const std::optional<int> gpu = GpuOf(state, ctx);
    if (!gpu.has_value()) return CUDA_ERROR_INVALID_CONTEXT;
    FakeEvent found;
    FAKE_CUDA_TRY(FindEvent(state, event, found));
    if (found.gpu != *gpu) return CUDA_ERROR_INVALID_HANDLE;
    // Every capture in the context is invalidated, not only the first.
    CUresult result = CUDA_SUCCESS;
    for (const auto& [handle, stream] : state.streams) {
      if (stream->gpu == *gpu && stream->capture.has_value())
        result = CheckNotCapturing(*stream);
    }
    FAKE_CUDA_TRY(result);
    found.last_record = EndOfContext(state, *gpu, Stamp(found));
    found.recorded_in_capture = false;
    state.events[event] = found;
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) {
  return Call("cuEventQuery",
              [&](State& state) { return Query(state, event); });
}

CUresult cuEventSynchronize(CUevent event) {
  return Call("cuEventSynchronize",
              [&](State& state) { return Synchronize(state, event); });
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start,
                               CUevent end) {
  return Call("cuEventElapsedTime", [&](State& state) {
    FakeEvent first;
    FakeEvent last;
    FAKE_CUDA_TRY(FindTimedEvent(state, start, first));
    FAKE_CUDA_TRY(FindTimedEvent(state, end, last));
    if (first.gpu != last.gpu) return CUDA_ERROR_INVALID_HANDLE;
    if (!first.last_record.Reached() || !last.last_record.Reached()) {
      return CUDA_ERROR_NOT_READY;
    }
    const std::chrono::duration<float, std::milli> elapsed =
        *last.time - *first.time;
    return Output(milliseconds, elapsed.count());
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

}  // extern "C"

}  // namespace fake_cuda::internal
