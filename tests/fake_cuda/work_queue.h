// Streams as queues of operations, each served by a thread of its own.

#ifndef BERTH_TESTS_FAKE_CUDA_WORK_QUEUE_H_
#define BERTH_TESTS_FAKE_CUDA_WORK_QUEUE_H_

#include <cuda.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <thread>
#include <vector>

namespace fake_cuda::internal {

struct State;
struct FakeStream;

// The point in a stream just after its first `operations`.
struct StreamPosition {
  bool Reached() const;

  // Null for a position that is reached from the start.
  std::shared_ptr<FakeStream> stream = nullptr;
  uint64_t operations = 0;
};

// A queue that streams share. A wait for an event blocks all later work in the
// queue, from any stream.
struct HardwareQueue {
  // The latest operation of each stream that has work in it.
  std::vector<StreamPosition> ends;
  StreamPosition last_wait = {};
};

struct Operation {
  enum class Kind { kMarker, kCopy, kKernel, kHostFunction };

  Kind kind = Kind::kMarker;
  // Runs with the lock held, and is skipped on a failed GPU. An error is
  // sticky.
  std::function<CUresult(State&, FakeStream&)> run = nullptr;
  std::vector<StreamPosition> after = {};
  // Called instead of `run`, with the reason, if the context has failed or
  // gone.
  std::function<void(State&, CUresult)> on_error = nullptr;
  bool waits_for_event = false;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  bool invalidated = false;
  std::vector<Operation> operations = {};
};

struct FakeStream {
  enum class Kind { kBlocking, kNonBlocking, kLegacy, kPerThread };

  CUstream handle = nullptr;
  int gpu = 0;
  // Gpu::context_generation at creation. Work is dropped once that changes.
  int context_generation = 0;
  Kind kind = Kind::kBlocking;
  std::thread::id creator;
  std::mt19937_64 random;
  std::optional<Capture> capture;

  std::deque<Operation> queue;
  uint64_t queued = 0;
  uint64_t finished = 0;
  // The unfinished operations that are not markers.
  int backlog = 0;
  bool has_thread = false;
  // The handle is gone. The thread ends once the queue is empty.
  bool destroyed = false;
  std::condition_variable wake;
};

std::shared_ptr<FakeStream> CreateStream(State& state, int gpu,
                                         FakeStream::Kind kind);
// Does not wait: the work that is queued still runs.
void DestroyStream(State& state, FakeStream& stream);
// Drops all queued work and waits for the threads to end.
void StopAllStreams(State& state);

// Looks up a handle, or a default stream. Returns the GPU's sticky error if
// any.
CUresult FindStream(State& state, CUstream handle,
                    std::shared_ptr<FakeStream>& stream);

// Queues an operation, blocking where the real driver would. A capturing
// stream records it instead.
CUresult Submit(State& state, const std::shared_ptr<FakeStream>& stream,
                Operation operation);

// The two halves of Submit, for queueing several operations with nothing
// between.
CUresult WaitForRoom(State& state, const FakeStream& stream,
                     Operation::Kind kind);
void Enqueue(State& state, const std::shared_ptr<FakeStream>& stream,
             Operation operation);

StreamPosition EndOf(const std::shared_ptr<FakeStream>& stream);

// Returns a position that is reached when `marker` has run, after all work now
// on the GPU's streams, destroyed ones included. It blocks no other work.
StreamPosition EndOfContext(State& state, int gpu, Operation marker);

// Blocks until `position` is reached. Returns the GPU's sticky error, if any.
CUresult WaitFor(State& state, const StreamPosition& position);

// Waits for the kernels on one GPU, or on all, and keeps other threads from
// submitting there meanwhile. Copies are not waited for.
void DrainKernels(State& state, std::optional<int> gpu);

void FailGpu(State& state, int gpu, CUresult error);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_WORK_QUEUE_H_
