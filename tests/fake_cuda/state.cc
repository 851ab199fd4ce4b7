#include "fake_cuda/state.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "fake_cuda/contexts.h"

namespace fake_cuda::internal {
namespace {

constinit std::mutex mutex;
State* current_state = nullptr;
constinit std::atomic<bool> inherited = false;

template <typename Number>
void ReadVariable(const char* name, Number& value) {
  const char* text = std::getenv(name);
  if (text == nullptr) return;
  const char* end = text + std::strlen(text);
  const auto [stop, error] = std::from_chars(text, end, value);
  if (error != std::errc() || stop != end || *text == '-') {
    Die(std::string(name) + " must be a whole number, not '" + text + "'");
  }
}

Config ConfigFromEnvironment() {
  Config config;
  ReadVariable("FAKE_CUDA_GPUS", config.gpus);
  ReadVariable("FAKE_CUDA_GPU_BYTES", config.gpu_bytes);
  ReadVariable("FAKE_CUDA_VERSION", config.version);
  ReadVariable("FAKE_CUDA_SEED", config.seed);
  return config;
}

// The lock is held across a fork so that the child finds the state whole.
void WatchForks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   inherited = current_state->initialized;
                   // Signalling the parent's waiters could block for ever.
                   std::construct_at(&current_state->changed);
                   mutex.unlock();
                 });
}

void WaitWhileHeld(State& state, std::string_view base_name) {
  const auto hold = std::ranges::find_if(state.holds, [&](const auto& entry) {
    return entry.second.base_name == base_name;
  });
  if (hold == state.holds.end()) return;
  ++hold->second.arrivals;
  state.changed.notify_all();
  Await(state.changed,
        [&state, id = hold->first] { return !state.holds.contains(id); });
}

CUresult InjectedFailure(State& state, std::string_view base_name) {
  const auto found = state.failures.find(base_name);
  if (found == state.failures.end()) return CUDA_SUCCESS;
  Failure& failure = found->second;
  if (failure.skip > 0) {
    --failure.skip;
    return CUDA_SUCCESS;
  }
  if (failure.count == 0) return CUDA_SUCCESS;
  if (failure.count > 0) --failure.count;
  return failure.error;
}

CUresult CountAndMaybeFail(State& state, std::string_view base_name) {
  if (!CountsInTotal(base_name)) return CUDA_SUCCESS;
  ++state.total_calls;
  if (!state.nth_call_failure.has_value()) return CUDA_SUCCESS;
  const std::string& counted = state.nth_call_failure->base_name;
  if (!counted.empty() && counted != base_name) return CUDA_SUCCESS;
  if (state.nth_call_failure->skip-- > 0) return CUDA_SUCCESS;
  const NthCallFailure nth_call_failure =
      *std::exchange(state.nth_call_failure, std::nullopt);
  state.last_failed_call = base_name;
  if (!nth_call_failure.sticky) return nth_call_failure.error;
  const int gpu = BoundGpu(state).value_or(0);
  if (state.HasGpu(gpu)) FailGpu(state, gpu, nth_call_failure.error);
  return CUDA_SUCCESS;
}

}  // namespace

State::State(Config initial)
    : config(std::move(initial)), id(NewId()), gpus(config.gpus) {
  for (int i = 0; i < config.gpus; ++i) {
    gpus[i].physical = i;
    gpus[i].queues.resize(config.hardware_queues);
    gpus[i].total_bytes = i < std::ssize(config.gpu_sizes) ? config.gpu_sizes[i]
                                                           : config.gpu_bytes;
  }
}

ThreadState& ThisThread(const State& state) {
  thread_local ThreadState thread;
  if (thread.state_id != state.id) thread = {.state_id = state.id};
  return thread;
}

std::mutex& Mutex() { return mutex; }

bool IsInherited() { return inherited; }

State& CurrentState() {
  if (current_state == nullptr) ReplaceState(ConfigFromEnvironment());
  return *current_state;
}

void ReplaceState(const Config& config) {
  if (current_state == nullptr) {
    WatchForks();
  } else if (inherited.exchange(false)) {
    // Leak the parent's state: destroying it would wait for the parent's
    // threads.
    static auto* const abandoned = new std::vector<State*>;
    abandoned->push_back(current_state);
  } else {
    StopAllStreams(*current_state);
    delete current_state;
  }
  current_state = new State(config);
}

uint64_t NewId() {
  // Starts above the special stream handles, and looks like an aligned pointer.
  static uint64_t last = 0x10000;
  return last += kIdSpacing;
}

Usage UsageOf(const State& state) {
  Usage usage = {.events = static_cast<int>(state.events.size()),
                 .modules = static_cast<int>(state.module_gpus.size()),
                 .reservations = static_cast<int>(state.reservations.size()),
                 .host_bytes = state.host_bytes,
                 .graphs = static_cast<int>(state.graphs.size() +
                                            state.executables.size())};
  for (const Gpu& gpu : state.gpus) {
    usage.retained_contexts += gpu.retains;
    usage.device_bytes += gpu.used_bytes;
  }
  for (const auto& [handle, stream] : state.streams) {
    if (stream->kind == FakeStream::Kind::kBlocking ||
        stream->kind == FakeStream::Kind::kNonBlocking) {
      ++usage.streams;
    }
  }
  for (const auto& [address, region] : state.regions) {
    if (region->kind == MemoryRegion::Kind::kRegistration)
      ++usage.registrations;
  }
  return usage;
}

bool CountsInTotal(std::string_view base_name) {
  return base_name != "cuGetProcAddress" && base_name != "cuGetErrorName";
}

CUresult Intercept(State& state, std::string_view base_name) {
  CallRecord& record = state.calls[base_name];
  ++record.count;
  record.threads.insert(std::this_thread::get_id());
  const CUresult injected = CountAndMaybeFail(state, base_name);
  WaitWhileHeld(state, base_name);
  FAKE_CUDA_TRY(injected);
  FAKE_CUDA_TRY(InjectedFailure(state, base_name));
  if (state.config.init_result == CUDA_ERROR_STUB_LIBRARY) {
    return CUDA_ERROR_STUB_LIBRARY;
  }
  return ThisThread(state).in_host_function ? CUDA_ERROR_NOT_PERMITTED
                                            : CUDA_SUCCESS;
}

void Die(const std::string& message) {
  std::fprintf(stderr, "fake CUDA driver: %s\n", message.c_str());
  std::abort();
}

}  // namespace fake_cuda::internal
