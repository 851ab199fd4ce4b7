// The driver calls that run the user's code in a stream's order.

#include <cuda.h>

#include <memory>

#include "fake_cuda/capture.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

template <typename Function>
CUresult RunUserCode(const State& state, Function function) {
  // Never cleared, since a stream's thread runs no other user code.
  ThisThread(state).in_host_function = true;
  const Unlocked unlocked;
  function();
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn fn, void* data) {
  return Call("cuLaunchHostFunc", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    if (fn == nullptr) return CUDA_ERROR_INVALID_VALUE;
    const auto run = [fn, data](State& later, FakeStream&) {
      return RunUserCode(later, [&] { fn(data); });
    };
    return Submit(state, found, {Operation::Kind::kHostFunction, run});
  });
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback,
                             void* data, unsigned int flags) {
  return Call("cuStreamAddCallback", [&](State& state) {
    std::shared_ptr<FakeStream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    if (callback == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
    FAKE_CUDA_TRY(CheckNotCapturing(*found));
    const auto report = [stream, callback, data](State& later,
                                                 CUresult status) {
      return RunUserCode(later, [&] { callback(stream, status, data); });
    };
    const auto run = [report](State& later, FakeStream&) {
      return report(later, CUDA_SUCCESS);
    };
    return Submit(state, found,
                  {.kind = Operation::Kind::kHostFunction,
                   .run = run,
                   .on_error = report});
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
