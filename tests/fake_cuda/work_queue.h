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
struct Stream;

// The point in a stream just after its first `operations`.
struct Position {
  bool Reached() const;

  // Null for a position that is reached from the start.
  std::shared_ptr<Stream> stream = nullptr;
  uint64_t operations = 0;
};

// Streams share these. One stops at a wait for an event, and with it all that
// any stream puts there afterwards.
struct HardwareQueue {
  // The latest operation of each stream that has work in it.
  std::vector<Position> ends;
  Position last_wait = {};
};

struct Operation {
  enum class Kind { kMarker, kCopy, kKernel, kHostFunction };

  Kind kind = Kind::kMarker;
  // Called with the lock held, unless the GPU has failed. An error sticks.
  std::function<CUresult(State&, Stream&)> run = nullptr;
  std::vector<Position> after = {};
  // Called instead of `run`, with the reason, if the context has failed or
  // gone.
  std::function<void(State&, CUresult)> on_error = nullptr;
  bool waits_for_event = false;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  bool spoiled = false;
  std::vector<Operation> operations = {};
};

struct Stream {
  enum class Kind { kBlocking, kNonBlocking, kLegacy, kPerThread };

  CUstream handle = nullptr;
  int gpu = 0;
  // Its work must not run in a later life of the context.
  int context_life = 0;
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

std::shared_ptr<Stream> CreateStream(State& state, int gpu, Stream::Kind kind);
// Does not wait: the work that is queued still runs.
void DestroyStream(State& state, Stream& stream);
// Drops all queued work and waits for the threads to end.
void StopAllStreams(State& state);

// Resolves special handles too. Gives the GPU's sticky error, if it has one.
CUresult FindStream(State& state, CUstream handle,
                    std::shared_ptr<Stream>& stream);

// Queues an operation, blocking where the real driver would. A capturing
// stream records it instead.
CUresult Submit(State& state, const std::shared_ptr<Stream>& stream,
                Operation operation);

// The two halves of Submit, for queueing several operations with nothing
// between.
CUresult WaitForRoom(State& state, const Stream& stream, Operation::Kind kind);
void Enqueue(State& state, const std::shared_ptr<Stream>& stream,
             Operation operation);

Position EndOf(const std::shared_ptr<Stream>& stream);

// A position that is reached when `marker` has run, after all the work that is
// now on the GPU's streams, destroyed ones included. It holds up no other work.
Position EndOfContext(State& state, int gpu, Operation marker);

// Gives the sticky error, if the GPU fails first.
CUresult WaitFor(State& state, const Position& position);

// Waits for the kernels on one GPU, or on all, and keeps other threads from
// submitting there meanwhile. Copies are not waited for.
void DrainKernels(State& state, std::optional<int> gpu);

void FailGpu(State& state, int gpu, CUresult error);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_WORK_QUEUE_H_
