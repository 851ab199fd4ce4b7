#include "fake_cuda/capture.h"

#include <memory>
#include <thread>
#include <utility>

namespace fake_cuda::internal {
namespace {

bool Forbids(const Capture& capture, CUstreamCaptureMode thread_mode) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (capture.thread == std::this_thread::get_id()) {
    return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  }
  return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

}  // namespace

CUresult CheckUnsafeCall(State& state) {
  CUresult result = CUDA_SUCCESS;
  for (const auto& [handle, stream] : state.streams) {
    if (stream->capture.has_value() &&
        Forbids(*stream->capture, ThisThread(state).capture_mode)) {
      result = CheckNotCapturing(*stream);
    }
  }
  return result;
}

CUresult CheckNotCapturing(FakeStream& stream) {
  if (!stream.capture.has_value()) return CUDA_SUCCESS;
  stream.capture->invalidated = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Call("cuThreadExchangeStreamCaptureMode", [&](State& state) {
    if (mode == nullptr) return CUDA_ERROR_INVALID_VALUE;
    std::swap(*mode, ThisThread(state).capture_mode);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  return Call("cuStreamBeginCapture", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    if (found->kind == FakeStream::Kind::kLegacy) {
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    if (found->capture.has_value()) return CUDA_ERROR_ILLEGAL_STATE;
    found->capture = Capture{mode, std::this_thread::get_id()};
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return Call("cuStreamEndCapture", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    FAKE_CUDA_TRY(Output(graph, nullptr));
    if (!found->capture.has_value()) return CUDA_ERROR_ILLEGAL_STATE;
    Capture capture = *found->capture;
    if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture.thread != std::this_thread::get_id()) {
      return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    }
    found->capture.reset();
    if (capture.invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *graph = NewHandle<CUgraph>();
    state.graphs[*graph] = {found->gpu, found->context_generation,
                            std::move(capture.operations)};
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return Call("cuStreamIsCapturing", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    if (!found->capture.has_value()) {
      return Output(status, CU_STREAM_CAPTURE_STATUS_NONE);
    }
    return Output(status, found->capture->invalidated
                              ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                              : CU_STREAM_CAPTURE_STATUS_ACTIVE);
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
