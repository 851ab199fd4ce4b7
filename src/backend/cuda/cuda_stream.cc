#include "backend/cuda/cuda_stream.h"

#include <algorithm>

#include "backend/cuda/cuda_fence.h"
#include "backend/uniform.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

class CudaGraph final : public backend::Graph {
 public:
  CudaGraph(std::shared_ptr<const Context> context, CUgraphExec graph,
            std::deque<HostFunction> functions)
      : context_(std::move(context)),
        graph_(graph),
        functions_(std::move(functions)) {}
  ~CudaGraph() override {
    const ContextScope scope(*context_);
    context_->api().cuGraphExecDestroy(graph_);
  }

  absl::Status Launch(StreamView stream) override {
    // CUDA graph objects are not thread-safe, so launch one at a time.
    const std::lock_guard lock(mutex_);
    const ContextScope scope(*context_);
    const DriverApi& api = context_->api();
    return api.Check(
        api.cuGraphLaunch(graph_, static_cast<CUstream>(stream.handle())),
        "cuGraphLaunch");
  }

 private:
  const std::shared_ptr<const Context> context_;
  CUgraphExec_st* const graph_;
  // The host functions that the graph's nodes call. They must outlive `graph_`.
  const std::deque<HostFunction> functions_;
  std::mutex mutex_;
};

void CallOnce(CUstream /*stream*/, CUresult result, void* function) {
  const std::unique_ptr<Task> owned(static_cast<Task*>(function));
  if (result == CUDA_SUCCESS) (*owned)();
}

}  // namespace

absl::StatusOr<std::shared_ptr<backend::Stream>> CudaStream::Create(
    std::shared_ptr<const Context> context, StreamFeatures features,
    bool high_priority) {
  BERTH_ASSIGN_OR_RETURN(CUstream stream, context->CreateStream(high_priority));
  return std::make_shared<CudaStream>(std::move(context), features, stream,
                                      /*owned=*/true);
}

CudaStream::~CudaStream() {
  if (!owned_) return;
  const ContextScope scope(*context_);
  api().cuStreamDestroy(stream_);
}

absl::StatusOr<bool> CudaStream::Query() {
  const ContextScope scope(*context_);
  BERTH_RETURN_IF_ERROR(CheckNotCapturing(api(), stream_));
  return api().IsDone(api().cuStreamQuery(stream_), "cuStreamQuery");
}

absl::Status CudaStream::Synchronize() {
  const ContextScope scope(*context_);
  BERTH_RETURN_IF_ERROR(CheckNotCapturing(api(), stream_));
  return api().Check(api().cuStreamSynchronize(stream_), "cuStreamSynchronize");
}

absl::Status CudaStream::Wait(After after) {
  auto* event = static_cast<CUevent>(after.handle());
  std::unique_ptr<Fence> fence;
  if (after.kind() != After::Kind::kEvent) {
    BERTH_ASSIGN_OR_RETURN(fence, CaptureStream(context_, after));
    if (fence == nullptr) return absl::OkStatus();
    event = EventOf(*fence);
  }
  if (event == nullptr) return absl::InvalidArgumentError("the event is null");
  const ContextScope scope(*context_);
  return api().Check(api().cuStreamWaitEvent(stream_, event, 0),
                     "cuStreamWaitEvent");
}

// Prefers cuStreamAddCallback, whose callback runs even after a GPU fault and
// so can always free `function`. That call cannot be captured in a graph, so
// during a capture this uses cuLaunchHostFunc.
absl::Status CudaStream::Call(Task function) {
  const ContextScope scope(*context_);
  if (const std::lock_guard lock(mutex_); captured_) {
    const HostFunction& kept = captured_->emplace_back(std::move(function));
    return api().Check(
        api().cuLaunchHostFunc(stream_, HostFunction::Call, kept.key()),
        "cuLaunchHostFunc");
  }
  BERTH_RETURN_IF_ERROR(CheckNotCapturing(api(), stream_));
  auto* const owned = new Task(std::move(function));
  const CUresult result =
      api().cuStreamAddCallback(stream_, CallOnce, owned, 0);
  if (result != CUDA_SUCCESS) delete owned;
  return api().Check(result, "cuStreamAddCallback");
}

absl::Status CudaStream::FillUniform(const backend::UniformFill& fill) {
  if (features_.uniform_kernel == nullptr)
    return backend::Stream::FillUniform(fill);
  UniformJob job{DeviceAddress(fill.to), fill.count, fill.seed, fill.offset,
                 static_cast<uint32_t>(fill.type)};
  constexpr uint32_t kThreads = 256;
  // Enough blocks to fill any GPU. Larger fills use a grid-stride loop.
  constexpr uint64_t kMaxBlocks = 2048;
  const auto blocks = static_cast<uint32_t>(std::min(
      kMaxBlocks, UniformBytes(job) / (kThreads * sizeof(PhiloxBlock)) + 1));
  void* argument = &job;
  const ContextScope scope(*context_);
  return api().Check(
      api().cuLaunchKernel(features_.uniform_kernel, blocks, 1, 1, kThreads, 1,
                           1, 0, stream_, &argument, nullptr),
      "cuLaunchKernel");
}

absl::Status CudaStream::BeginCapture() {
  if (!features_.graphs) return backend::Stream::BeginCapture();
  const std::lock_guard lock(mutex_);
  const ContextScope scope(*context_);
  BERTH_RETURN_IF_ERROR(CheckNotCapturing(api(), stream_));
  // Thread-local mode leaves other threads free to make any driver call.
  BERTH_RETURN_IF_ERROR(api().Check(
      api().cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
      "cuStreamBeginCapture"));
  captured_.emplace();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<backend::Graph>> CudaStream::EndCapture() {
  const std::lock_guard lock(mutex_);
  std::deque<HostFunction> functions = *std::exchange(captured_, std::nullopt);
  const ContextScope scope(*context_);
  CUgraph graph = nullptr;
  BERTH_RETURN_IF_ERROR(api().Check(api().cuStreamEndCapture(stream_, &graph),
                                    "cuStreamEndCapture"));
  CUgraphExec executable = nullptr;
  const CUresult result =
      api().cuGraphInstantiateWithFlags(&executable, graph, 0);
  api().cuGraphDestroy(graph);
  BERTH_RETURN_IF_ERROR(api().Check(result, "cuGraphInstantiateWithFlags"));
  return std::make_unique<CudaGraph>(context_, executable,
                                     std::move(functions));
}

}  // namespace berth::internal::cuda
