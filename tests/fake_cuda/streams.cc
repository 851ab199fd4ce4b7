// The driver calls for streams, events and host functions.

#include <cuda.h>

#include <memory>

#include "fake_cuda/capture.h"
#include "fake_cuda/contexts.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

CUresult NewStream(State& state, CUstream* handle, unsigned int flags) {
  int gpu = 0;
  FAKE_CUDA_TRY(CurrentGpu(state, gpu));
  if (handle == nullptr || flags > CU_STREAM_NON_BLOCKING) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Stream::Kind kind = flags == CU_STREAM_NON_BLOCKING
                                ? Stream::Kind::kNonBlocking
                                : Stream::Kind::kBlocking;
  return Output(handle, CreateStream(state, gpu, kind)->handle);
}

// Gives a copy, because another thread may destroy the event during a wait.
CUresult FindEvent(const State& state, CUevent handle, Event& event) {
  const auto found = state.events.find(handle);
  if (found == state.events.end()) return CUDA_ERROR_INVALID_HANDLE;
  event = found->second;
  return CheckContext(state, event.gpu);
}

// What a query or a synchronize looks at.
CUresult PositionOf(State& state, CUstream handle, Position& position) {
  std::shared_ptr<Stream> stream;
  FAKE_CUDA_TRY(FindStream(state, handle, stream));
  FAKE_CUDA_TRY(CheckNotCapturing(*stream));
  position = EndOf(stream);
  return CheckUnsafeCall(state);
}

CUresult PositionOf(State& state, CUevent handle, Position& position) {
  Event event;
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
  Position position;
  FAKE_CUDA_TRY(PositionOf(state, handle, position));
  return position.Reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

template <typename Handle>
CUresult Synchronize(State& state, Handle handle) {
  Position position;
  FAKE_CUDA_TRY(PositionOf(state, handle, position));
  return WaitFor(state, position);
}

Operation HostFunction(CUhostFn function, void* data) {
  return {Operation::Kind::kHostFunction, [=](State& state, Stream&) {
            // Left set, since this thread runs no other code of the user's.
            ThisThread(state).in_host_function = true;
            const Unlocked unlocked;
            function(data);
            return CUDA_SUCCESS;
          }};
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
    std::shared_ptr<Stream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    DestroyStream(state, *found);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* ctx) {
  return Call("cuStreamGetCtx", [&](State& state) {
    std::shared_ptr<Stream> found;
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
    std::shared_ptr<Stream> waiter;
    FAKE_CUDA_TRY(FindStream(state, stream, waiter));
    Event awaited;
    FAKE_CUDA_TRY(FindEvent(state, event, awaited));
    if (flags > CU_EVENT_WAIT_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
    // The real driver would draw the waiter into the capture.
    if (awaited.recorded_in_capture && !waiter->capture.has_value()) {
      CheckNotCapturing(*awaited.last_record.stream);
      return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    return Submit(state, waiter, {.after = {awaited.last_record}});
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn fn, void* data) {
  return Call("cuLaunchHostFunc", [&](State& state) {
    std::shared_ptr<Stream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    if (fn == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return Submit(state, found, HostFunction(fn, data));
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
    state.events[*event] = {.gpu = gpu};
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy_v2(CUevent event) {
  return Call("cuEventDestroy", [&](State& state) {
    Event found;
    FAKE_CUDA_TRY(FindEvent(state, event, found));
    state.events.erase(event);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return Call("cuEventRecord", [&](State& state) {
    std::shared_ptr<Stream> recorder;
    FAKE_CUDA_TRY(FindStream(state, stream, recorder));
    Event before;
    FAKE_CUDA_TRY(FindEvent(state, event, before));
    if (before.gpu != recorder->gpu) return CUDA_ERROR_INVALID_HANDLE;
    FAKE_CUDA_TRY(Submit(state, recorder, {}));
    if (!state.events.contains(event)) return CUDA_ERROR_INVALID_HANDLE;
    state.events[event] = {before.gpu, EndOf(recorder),
                           recorder->capture.has_value()};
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

}  // extern "C"

}  // namespace fake_cuda::internal
