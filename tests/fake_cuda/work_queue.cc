#include "fake_cuda/work_queue.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

#include "fake_cuda/contexts.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

// A real stream takes about this many operations before its calls block.
constexpr int kMaxBacklog = 1024;
// Sleeps overshoot, so a busy stream is delayed only once in this many.
constexpr uint64_t kOperationsPerDelay = 8;

bool CountsAsKernel(Operation::Kind kind) {
  return kind == Operation::Kind::kKernel ||
         kind == Operation::Kind::kHostFunction;
}

bool IsSubmission(Operation::Kind kind) {
  return kind == Operation::Kind::kCopy || kind == Operation::Kind::kKernel;
}

bool Covers(const Pause& pause, const FakeStream& stream,
            Operation::Kind kind) {
  return pause.gpu == stream.gpu &&
         (pause.kernels_only ? kind == Operation::Kind::kKernel
                             : IsSubmission(kind));
}

bool MayStart(State& state, const FakeStream& stream,
              const Operation& operation) {
  for (auto& [id, pause] : state.pauses) {
    if (Covers(pause, stream, operation.kind) &&
        pause.steps_taken[stream.handle] >= pause.steps) {
      return false;
    }
  }
  return std::ranges::all_of(operation.after, &StreamPosition::Reached);
}

void Delay(const State& state, FakeStream& stream) {
  const int64_t longest = state.config.max_delay.count();
  if (longest <= 0) return;
  const std::chrono::microseconds delay(stream.random() % (longest + 1));
  const Unlocked unlocked;
  std::this_thread::sleep_for(delay);
}

void Run(State& state, FakeStream& stream, const Operation& operation) {
  const auto status = [&] {
    return state.gpus[stream.gpu].context_generation ==
                   stream.context_generation
               ? CheckContext(state, stream.gpu)
               : CUDA_ERROR_CONTEXT_IS_DESTROYED;
  };
  Await(state.changed, [&] {
    return state.stopping || status() != CUDA_SUCCESS ||
           MayStart(state, stream, operation);
  });
  if (state.stopping || operation.run == nullptr) return;
  if (status() != CUDA_SUCCESS) {
    if (operation.on_error != nullptr) operation.on_error(state, status());
    return;
  }
  for (auto& [id, pause] : state.pauses) {
    if (Covers(pause, stream, operation.kind)) {
      ++pause.steps_taken[stream.handle];
    }
  }
  const CUresult result = operation.run(state, stream);
  if (result != CUDA_SUCCESS) FailGpu(state, stream.gpu, result);
}

void RunNext(State& state, FakeStream& stream) {
  const Operation operation = std::move(stream.queue.front());
  stream.queue.pop_front();
  Run(state, stream, operation);
  ++stream.finished;
  if (operation.kind != Operation::Kind::kMarker) --stream.backlog;
  if (CountsAsKernel(operation.kind)) {
    --state.gpus[stream.gpu].unfinished_kernels;
  }
  state.changed.notify_all();
}

void Serve(State& state, FakeStream& stream) {
  const std::lock_guard lock(Mutex());
  for (bool was_idle = true;; was_idle = stream.queue.empty()) {
    Await(stream.wake,
          [&] { return !stream.queue.empty() || stream.destroyed; });
    if (stream.queue.empty()) break;
    if (stream.random() % kOperationsPerDelay == 0 || was_idle) {
      Delay(state, stream);
    }
    RunNext(state, stream);
  }
  stream.has_thread = false;
  --state.stream_threads;
  state.changed.notify_all();
}

void Wake(State& state, const std::shared_ptr<FakeStream>& stream) {
  stream->wake.notify_one();
  if (std::exchange(stream->has_thread, true)) return;
  ++state.stream_threads;
  // Detached, so that the process may exit with work in flight.
  std::thread([&state, stream] { Serve(state, *stream); }).detach();
}

// The legacy stream and its context's blocking streams wait for each other.
void AddImplicitWaits(const State& state, const FakeStream& stream,
                      Operation& operation) {
  if (stream.kind == FakeStream::Kind::kNonBlocking) return;
  const bool legacy = stream.kind == FakeStream::Kind::kLegacy;
  for (const auto& [handle, other] : state.streams) {
    if (other->gpu == stream.gpu &&
        other->kind != FakeStream::Kind::kNonBlocking &&
        (other->kind == FakeStream::Kind::kLegacy) != legacy) {
      operation.after.push_back(EndOf(other));
    }
  }
}

// A stream keeps its hardware queue while it has work. Otherwise it takes an
// idle queue, and shares one only if none is idle.
HardwareQueue& QueueFor(Gpu& gpu, const std::shared_ptr<FakeStream>& stream) {
  HardwareQueue* idle = nullptr;
  for (HardwareQueue& queue : gpu.queues) {
    std::erase_if(queue.ends, std::mem_fn(&StreamPosition::Reached));
    if (std::erase_if(queue.ends, [&](const StreamPosition& end) {
          return end.stream == stream;
        }) != 0) {
      return queue;
    }
    if (queue.ends.empty()) idle = &queue;
  }
  if (idle != nullptr) return *idle;
  return gpu.queues[gpu.next_shared_queue++ % gpu.queues.size()];
}

// `stream->queued` must already count `operation`.
void PutInHardwareQueue(State& state, const std::shared_ptr<FakeStream>& stream,
                        Operation& operation) {
  HardwareQueue& queue = QueueFor(state.gpus[stream->gpu], stream);
  queue.ends.push_back(EndOf(stream));
  if (!queue.last_wait.Reached()) operation.after.push_back(queue.last_wait);
  if (operation.waits_for_event) queue.last_wait = EndOf(stream);
}

std::shared_ptr<FakeStream> ImplicitStream(State& state, int gpu,
                                           FakeStream::Kind kind) {
  for (const auto& [handle, stream] : state.streams) {
    if (stream->gpu == gpu && stream->kind == kind &&
        (kind == FakeStream::Kind::kLegacy ||
         stream->creator == std::this_thread::get_id())) {
      return stream;
    }
  }
  return CreateStream(state, gpu, kind);
}

}  // namespace

bool StreamPosition::Reached() const {
  return stream == nullptr || stream->finished >= operations;
}

std::shared_ptr<FakeStream> CreateStream(State& state, int gpu,
                                         FakeStream::Kind kind) {
  auto stream = std::make_shared<FakeStream>();
  stream->handle = NewHandle<CUstream>();
  stream->gpu = gpu;
  stream->context_generation = state.gpus[gpu].context_generation;
  stream->kind = kind;
  stream->creator = std::this_thread::get_id();
  stream->random.seed(state.config.seed * 1'000'003 + state.streams_made++);
  state.streams[stream->handle] = stream;
  return stream;
}

void DestroyStream(State& state, FakeStream& stream) {
  stream.destroyed = true;
  stream.wake.notify_one();
  state.streams.erase(CUstream{stream.handle});
}

void StopAllStreams(State& state) {
  state.stopping = true;
  while (!state.streams.empty()) {
    DestroyStream(state, *state.streams.begin()->second);
  }
  state.changed.notify_all();
  Await(state.changed, [&] { return state.stream_threads == 0; });
}

CUresult FindStream(State& state, CUstream handle,
                    std::shared_ptr<FakeStream>& stream) {
  const bool legacy = handle == nullptr || handle == CU_STREAM_LEGACY;
  if (legacy || handle == CU_STREAM_PER_THREAD) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    stream = ImplicitStream(
        state, gpu,
        legacy ? FakeStream::Kind::kLegacy : FakeStream::Kind::kPerThread);
    return CUDA_SUCCESS;
  }
  const auto found = state.streams.find(handle);
  if (found == state.streams.end()) return CUDA_ERROR_INVALID_HANDLE;
  stream = found->second;
  return CheckContext(state, stream->gpu);
}

CUresult Submit(State& state, const std::shared_ptr<FakeStream>& stream,
                Operation operation) {
  if (stream->capture.has_value()) {
    if (stream->capture->invalidated)
      return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    stream->capture->operations.push_back(std::move(operation));
    return CUDA_SUCCESS;
  }
  FAKE_CUDA_TRY(WaitForRoom(state, *stream, operation.kind));
  Enqueue(state, stream, std::move(operation));
  return CUDA_SUCCESS;
}

CUresult WaitForRoom(State& state, const FakeStream& stream,
                     Operation::Kind kind) {
  Await(state.changed, [&] {
    return state.gpus[stream.gpu].draining_calls == 0 &&
           (kind == Operation::Kind::kMarker || stream.backlog < kMaxBacklog);
  });
  return CheckContext(state, stream.gpu);
}

void Enqueue(State& state, const std::shared_ptr<FakeStream>& stream,
             Operation operation) {
  AddImplicitWaits(state, *stream, operation);
  ++stream->queued;
  PutInHardwareQueue(state, stream, operation);
  if (operation.kind != Operation::Kind::kMarker) ++stream->backlog;
  if (CountsAsKernel(operation.kind)) {
    ++state.gpus[stream->gpu].unfinished_kernels;
  }
  if (IsSubmission(operation.kind)) {
    ++state.submissions;
    state.changed.notify_all();
  }
  stream->queue.push_back(std::move(operation));
  Wake(state, stream);
}

StreamPosition EndOf(const std::shared_ptr<FakeStream>& stream) {
  return {stream, stream->queued};
}

StreamPosition EndOfContext(State& state, int gpu, Operation marker) {
  for (const HardwareQueue& queue : state.gpus[gpu].queues) {
    for (const StreamPosition& end : queue.ends) {
      if (!end.Reached()) marker.after.push_back(end);
    }
  }
  if (marker.after.empty() && marker.run == nullptr) return {};
  const std::shared_ptr<FakeStream> stream =
      CreateStream(state, gpu, FakeStream::Kind::kNonBlocking);
  ++stream->queued;
  stream->queue.push_back(std::move(marker));
  Wake(state, stream);
  DestroyStream(state, *stream);
  return EndOf(stream);
}

CUresult WaitFor(State& state, const StreamPosition& position) {
  if (position.stream == nullptr) return CUDA_SUCCESS;
  // Wait even if the GPU fails: the caller's memory may still be in use.
  Await(state.changed, [&] { return position.Reached(); });
  return CheckContext(state, position.stream->gpu);
}

void DrainKernels(State& state, std::optional<int> gpu) {
  const auto first = state.gpus.begin() + gpu.value_or(0);
  const auto last = gpu.has_value() ? first + 1 : state.gpus.end();
  const auto drained = [&] {
    return std::all_of(first, last, [](const Gpu& each) {
      return each.unfinished_kernels == 0 || each.sticky_error != CUDA_SUCCESS;
    });
  };
  std::for_each(first, last, [](Gpu& each) { ++each.draining_calls; });
  Await(state.changed, drained);
  std::for_each(first, last, [](Gpu& each) { --each.draining_calls; });
  state.changed.notify_all();
}

void FailGpu(State& state, int gpu, CUresult error) {
  CUresult& sticky_error = state.gpus[gpu].sticky_error;
  if (sticky_error == CUDA_SUCCESS) sticky_error = error;
  state.changed.notify_all();
}

}  // namespace fake_cuda::internal
