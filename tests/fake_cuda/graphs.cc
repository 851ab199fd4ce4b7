// The driver calls that instantiate, launch and destroy captured graphs.

#include <cuda.h>

#include <memory>

#include "fake_cuda/capture.h"
#include "fake_cuda/contexts.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

bool BelongsTo(const State& state, const FakeGraph& graph, int gpu) {
  return graph.gpu == gpu &&
         graph.context_generation == state.gpus[gpu].context_generation;
}

}  // namespace

extern "C" {

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph,
                                     Flags flags) {
  return Call("cuGraphInstantiateWithFlags", [&](State& state) {
    // Both flags are ignored: the fake's graphs have no allocations or
    // priorities.
    constexpr Flags kKnownFlags =
        CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
        CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    const auto found = state.graphs.find(graph);
    if (found == state.graphs.end() || !BelongsTo(state, found->second, gpu) ||
        (flags & ~kKnownFlags) != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    FAKE_CUDA_TRY(Output(exec, NewHandle<CUgraphExec>()));
    state.executables[*exec] = {found->second};
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  return Call("cuGraphLaunch", [&](State& state) {
    std::shared_ptr<FakeStream> runner;
    FAKE_CUDA_TRY(FindStream(state, stream, runner));
    FAKE_CUDA_TRY(CheckNotCapturing(*runner));
    FAKE_CUDA_TRY(WaitForRoom(state, *runner, Operation::Kind::kKernel));
    const auto found = state.executables.find(exec);
    if (found == state.executables.end() ||
        !BelongsTo(state, found->second.graph, runner->gpu)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Executable& executable = found->second;
    // Launches of one graph never overlap, even on different streams.
    Enqueue(state, runner, {.after = {executable.last_launch}});
    // Copy the operations, so that destroying the graph leaves this launch
    // whole.
    for (const Operation& operation : executable.graph.operations) {
      Enqueue(state, runner, operation);
    }
    executable.last_launch = EndOf(runner);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return Call("cuGraphDestroy", [&](State& state) {
    return state.graphs.erase(graph) == 1 ? CUDA_SUCCESS
                                          : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  return Call("cuGraphExecDestroy", [&](State& state) {
    return state.executables.erase(exec) == 1 ? CUDA_SUCCESS
                                              : CUDA_ERROR_INVALID_VALUE;
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
