// Everything that the fake driver knows, and the one lock that guards it.
// A function that takes a State expects that lock to be held.

#ifndef BERTH_TESTS_FAKE_CUDA_STATE_H_
#define BERTH_TESTS_FAKE_CUDA_STATE_H_

#include <cuda.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "fake_cuda/address_space.h"
#include "fake_cuda/fake_cuda.h"
#include "fake_cuda/work_queue.h"

#define FAKE_CUDA_TRY(expression)            \
  do {                                       \
    const CUresult tried = (expression);     \
    if (tried != CUDA_SUCCESS) return tried; \
  } while (false)

namespace fake_cuda::internal {

using Flags = unsigned long long;  // NOLINT(google-runtime-int): as in cuda.h.

// A GPU and its primary context, which is the only kind that the fake has.
struct Gpu {
  // The GPU's index in the Config, whatever CUDA_VISIBLE_DEVICES says.
  int physical = 0;
  uint64_t total_bytes = 0;
  int retains = 0;
  // How many times the context has been created.
  int context_generation = 0;
  CUresult sticky_error = CUDA_SUCCESS;
  std::set<int> enabled_peers;
  uint64_t used_bytes = 0;
  uint64_t outside_bytes = 0;
  // Kernels and host functions that are queued or running.
  int unfinished_kernels = 0;
  // Calls such as cuMemFree that wait for the kernels, and block submissions.
  int draining_calls = 0;
  std::vector<HardwareQueue> queues;
  // The index of the hardware queue to share next, when all are busy.
  size_t next_shared_queue = 0;
};

struct FakeEvent {
  int gpu = 0;
  bool timed = false;
  StreamPosition last_record = {};
  bool recorded_in_capture = false;
  // Written when a timed event's last record is reached.
  std::shared_ptr<std::chrono::steady_clock::time_point> time = nullptr;
};

struct FakeGraph {
  int gpu;
  int context_generation;
  std::vector<Operation> operations;
};

struct Executable {
  FakeGraph graph;
  StreamPosition last_launch = {};
};

struct CallRecord {
  uint64_t count = 0;
  std::set<std::thread::id> threads;
};

struct Failure {
  CUresult error;
  int skip;
  int count;
};

// Set by FailNthCall or FaultAtNthCall: fires after `skip` more calls.
struct NthCallFailure {
  // The name of the calls to count, or empty for all calls.
  std::string base_name;
  uint64_t skip;
  CUresult error;
  // Whether to fail the whole GPU, rather than the one call.
  bool sticky;
};

struct CallHold {
  std::string base_name;
  int arrivals = 0;
};

struct Pause {
  int gpu;
  bool kernels_only;
  int64_t steps = 0;
  std::map<CUstream, int64_t> steps_taken = {};
};

struct State {
  explicit State(Config initial);

  bool HasGpu(int gpu) const { return gpu >= 0 && gpu < std::ssize(gpus); }

  const Config config;
  // Distinguishes this state from the states before a Reset.
  const uint64_t id;
  // The first cuInit's result from applying CUDA_VISIBLE_DEVICES.
  std::optional<CUresult> enumeration;
  bool initialized = false;
  // The exit handler that cuInit registered has run.
  bool deinitialized = false;
  // Signalled whenever something that a thread may wait for has happened.
  std::condition_variable changed;

  // Declared before the maps, because ~Pages updates these two byte counts.
  std::vector<Gpu> gpus;
  uint64_t host_bytes = 0;

  std::map<uint64_t, std::unique_ptr<Mmap>> reservations;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<Allocation>> handles;
  std::map<uint64_t, std::shared_ptr<MemoryRegion>> regions;
  // Shared pages by their file's inode, so an import does not count them twice.
  std::map<uint64_t, std::weak_ptr<Pages>> shared_pages;

  std::map<CUstream, std::shared_ptr<FakeStream>> streams;
  std::map<CUevent, FakeEvent> events;
  std::map<CUmodule, int> module_gpus;
  std::map<CUgraph, FakeGraph> graphs;
  std::map<CUgraphExec, Executable> executables;
  uint64_t streams_made = 0;
  int stream_threads = 0;
  bool stopping = false;

  Usage freed_with_contexts;
  uint64_t submissions = 0;
  std::map<std::string_view, CallRecord> calls;
  std::map<std::string, Failure, std::less<>> failures;
  uint64_t total_calls = 0;
  std::optional<NthCallFailure> nth_call_failure;
  std::string_view last_failed_call;
  std::map<uint64_t, CallHold> holds;
  std::map<uint64_t, Pause> pauses;
};

// Has no destructor, because static destructors may still call the driver.
struct ThreadState {
  uint64_t state_id = 0;
  std::array<int, 64> context_stack = {};
  size_t context_depth = 0;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool in_host_function = false;
};

ThreadState& ThisThread(const State& state);

std::mutex& Mutex();

// True in a child forked after cuInit, until a Reset. Needs no lock.
bool IsInherited();

// These two need the lock. The state is never destroyed at exit, when streams
// may still be running.
State& CurrentState();
void ReplaceState(const Config& config);

inline constexpr uint64_t kIdSpacing = 16;

// Returns a handle value that is unique even across Reset, to catch stale ones.
uint64_t NewId();

template <typename Handle>
Handle NewHandle() {
  return reinterpret_cast<Handle>(NewId());
}

// Releases the driver's lock until `done()` is true.
template <typename Predicate>
void Await(std::condition_variable& signal, Predicate done) {
  std::unique_lock lock(Mutex(), std::adopt_lock);
  signal.wait(lock, done);
  lock.release();
}

// Releases the driver's lock for a scope.
class Unlocked {
 public:
  Unlocked() { Mutex().unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { Mutex().lock(); }
};

Usage UsageOf(const State& state);

// False for the calls that only look something up in the library.
bool CountsInTotal(std::string_view base_name);

// Counts a call and applies the holds and failures that a test has set.
CUresult Intercept(State& state, std::string_view base_name);

// Runs `body(state)` as one of the few calls that may precede cuInit.
template <typename Body>
CUresult EarlyCall(std::string_view base_name, Body body) {
  if (IsInherited()) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard lock(Mutex());
  State& state = CurrentState();
  FAKE_CUDA_TRY(Intercept(state, base_name));
  return body(state);
}

// Runs `body(state)` as a driver call. `base_name` must be a literal.
template <typename Body>
CUresult Call(std::string_view base_name, Body body) {
  return EarlyCall(base_name, [&](State& state) {
    if (state.deinitialized) return CUDA_ERROR_DEINITIALIZED;
    return state.initialized ? body(state) : CUDA_ERROR_NOT_INITIALIZED;
  });
}

// Writes an output parameter, or returns INVALID_VALUE if `out` is null.
template <typename T, typename Value>
CUresult Output(T* out, Value value) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *out = value;
  return CUDA_SUCCESS;
}

[[noreturn]] void Die(const std::string& message);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_STATE_H_
