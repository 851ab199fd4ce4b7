#include "fake_cuda/contexts.h"

#include <memory>
#include <set>
#include <vector>

#include "fake_cuda/capture.h"

namespace fake_cuda::internal {
namespace {

// Context handles start here, far from the values that NewId returns.
constexpr uint64_t kFirstContext = uint64_t{0xC0} << 32;
constexpr uint64_t kContextSpacing = 16;

std::vector<std::shared_ptr<FakeStream>> StreamsOn(const State& state,
                                                   int gpu) {
  std::vector<std::shared_ptr<FakeStream>> streams;
  for (const auto& [handle, stream] : state.streams) {
    if (stream->gpu == gpu) streams.push_back(stream);
  }
  return streams;
}

void AddDifference(const Usage& before, const Usage& after, Usage& sum) {
  sum.streams += before.streams - after.streams;
  sum.events += before.events - after.events;
  sum.modules += before.modules - after.modules;
  sum.registrations += before.registrations - after.registrations;
  sum.device_bytes += before.device_bytes - after.device_bytes;
  sum.host_bytes += before.host_bytes - after.host_bytes;
}

void DestroyContext(State& state, int gpu) {
  for (const auto& stream : StreamsOn(state, gpu)) {
    DestroyStream(state, *stream);
  }
  std::erase_if(state.events,
                [&](const auto& entry) { return entry.second.gpu == gpu; });
  std::erase_if(state.module_gpus,
                [&](const auto& entry) { return entry.second == gpu; });
  state.gpus[gpu].enabled_peers.clear();
  for (Gpu& other : state.gpus) other.enabled_peers.erase(gpu);
  state.changed.notify_all();

  std::vector<std::shared_ptr<MemoryRegion>> regions;
  for (const auto& [address, region] : state.regions) {
    if (region->context == gpu) regions.push_back(region);
  }
  RemoveRegions(state, regions);
}

CUresult Push(const State& state, CUcontext context) {
  const std::optional<int> gpu = GpuOf(state, context);
  if (!gpu.has_value()) return CUDA_ERROR_INVALID_CONTEXT;
  ThreadState& thread = ThisThread(state);
  if (thread.context_depth == thread.context_stack.size()) {
    Die("a thread keeps pushing contexts and does not pop them");
  }
  thread.context_stack[thread.context_depth++] = *gpu;
  return CUDA_SUCCESS;
}

}  // namespace

CUcontext ContextOf(int gpu) {
  return reinterpret_cast<CUcontext>(kFirstContext + gpu * kContextSpacing);
}

std::optional<int> GpuOf(const State& state, CUcontext context) {
  for (int gpu = 0; state.HasGpu(gpu); ++gpu) {
    if (ContextOf(gpu) == context && state.gpus[gpu].context_generation > 0)
      return gpu;
  }
  return std::nullopt;
}

CUresult CheckContext(const State& state, int gpu) {
  if (state.gpus[gpu].retains == 0) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return state.gpus[gpu].sticky_error;
}

std::optional<int> BoundGpu(const State& state) {
  const ThreadState& thread = ThisThread(state);
  if (thread.context_depth == 0) return std::nullopt;
  return thread.context_stack[thread.context_depth - 1];
}

CUresult CurrentGpu(const State& state, int& gpu) {
  const std::optional<int> bound = BoundGpu(state);
  if (!bound.has_value()) return CUDA_ERROR_INVALID_CONTEXT;
  gpu = *bound;
  return CheckContext(state, gpu);
}

CUresult CheckPeerLimit(const State& state, int gpu,
                        const std::vector<int>& others) {
  if (std::ssize(state.gpus) - 1 <= state.config.max_peers) return CUDA_SUCCESS;
  std::vector<std::set<int>> peers(state.gpus.size());
  const auto connect = [&](int a, int b) {
    if (a == b || a == kHost || b == kHost) return;
    peers[a].insert(b);
    peers[b].insert(a);
  };
  for (const int other : others) connect(gpu, other);
  for (int user = 0; state.HasGpu(user); ++user) {
    for (const int owner : state.gpus[user].enabled_peers) connect(user, owner);
  }
  for (const auto& [address, region] : state.regions) {
    for (const auto& [user, rights] : region->grants)
      connect(user, region->location());
  }
  for (const std::set<int>& connected : peers) {
    if (std::ssize(connected) > state.config.max_peers)
      return CUDA_ERROR_TOO_MANY_PEERS;
  }
  return CUDA_SUCCESS;
}

extern "C" {

CUresult cuDevicePrimaryCtxRetain(CUcontext* ctx, CUdevice device) {
  return Call("cuDevicePrimaryCtxRetain", [&](State& state) {
    if (!state.HasGpu(device)) return CUDA_ERROR_INVALID_DEVICE;
    if (ctx == nullptr) return CUDA_ERROR_INVALID_VALUE;
    Gpu& gpu = state.gpus[device];
    if (gpu.retains == 0) {
      FAKE_CUDA_TRY(gpu.sticky_error);
      ++gpu.context_generation;
    }
    ++gpu.retains;
    return Output(ctx, ContextOf(device));
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return Call("cuDevicePrimaryCtxRelease", [&](State& state) {
    if (!state.HasGpu(device)) return CUDA_ERROR_INVALID_DEVICE;
    int& retains = state.gpus[device].retains;
    if (retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (--retains > 0) return CUDA_SUCCESS;
    const Usage before = UsageOf(state);
    DestroyContext(state, device);
    if (state.gpus[device].sticky_error == CUDA_SUCCESS) {
      AddDifference(before, UsageOf(state), state.freed_with_contexts);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int* flags,
                                    int* active) {
  return Call("cuDevicePrimaryCtxGetState", [&](State& state) {
    if (!state.HasGpu(device)) return CUDA_ERROR_INVALID_DEVICE;
    FAKE_CUDA_TRY(Output(flags, 0U));
    return Output(active, state.gpus[device].retains > 0 ? 1 : 0);
  });
}

CUresult cuCtxGetCurrent(CUcontext* ctx) {
  return Call("cuCtxGetCurrent", [&](State& state) {
    const std::optional<int> gpu = BoundGpu(state);
    return Output(ctx, gpu.has_value() ? ContextOf(*gpu) : nullptr);
  });
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  return Call("cuCtxSetCurrent", [&](State& state) {
    if (ctx != nullptr && !GpuOf(state, ctx).has_value()) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (BoundGpu(state).has_value()) --ThisThread(state).context_depth;
    return ctx == nullptr ? CUDA_SUCCESS : Push(state, ctx);
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext ctx) {
  return Call("cuCtxPushCurrent",
              [&](State& state) { return Push(state, ctx); });
}

CUresult cuCtxPopCurrent_v2(CUcontext* ctx) {
  return Call("cuCtxPopCurrent", [&](State& state) {
    const std::optional<int> gpu = BoundGpu(state);
    if (!gpu.has_value()) return CUDA_ERROR_INVALID_CONTEXT;
    --ThisThread(state).context_depth;
    if (ctx != nullptr) *ctx = ContextOf(*gpu);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return Call("cuCtxGetDevice", [&](State& state) {
    const std::optional<int> gpu = BoundGpu(state);
    return gpu.has_value() ? Output(device, *gpu) : CUDA_ERROR_INVALID_CONTEXT;
  });
}

CUresult cuCtxSynchronize() {
  return Call("cuCtxSynchronize", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    std::vector<StreamPosition> ends;
    for (const auto& stream : StreamsOn(state, gpu)) {
      FAKE_CUDA_TRY(CheckNotCapturing(*stream));
      ends.push_back(EndOf(stream));
    }
    for (const StreamPosition& end : ends) FAKE_CUDA_TRY(WaitFor(state, end));
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags) {
  return Call("cuCtxEnablePeerAccess", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    const std::optional<int> other = GpuOf(state, peer);
    if (!other.has_value()) return CUDA_ERROR_INVALID_CONTEXT;
    FAKE_CUDA_TRY(CheckContext(state, *other));
    if (*other == gpu || !state.config.peer_access) {
      return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    FAKE_CUDA_TRY(CheckPeerLimit(state, gpu, {*other}));
    return state.gpus[gpu].enabled_peers.insert(*other).second
               ? CUDA_SUCCESS
               : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return Call("cuCtxGetStreamPriorityRange", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
    return CUDA_SUCCESS;
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
