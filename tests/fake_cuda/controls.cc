// Implements fake_cuda.h.

#include <chrono>
#include <mutex>
#include <ostream>
#include <string>

#include "fake_cuda/entry_points.h"
#include "fake_cuda/fake_cuda.h"
#include "fake_cuda/state.h"

namespace fake_cuda {
namespace {

using internal::Die;
using internal::MemoryRegion;
using internal::State;

// Generous for a loaded machine. A longer wait aborts, naming what it awaited.
constexpr std::chrono::minutes kWaitTimeout(1);

// The state, locked for as long as this lives.
class LockedState {
 public:
  LockedState() : lock_(internal::Mutex()), state_(internal::CurrentState()) {}

  State& operator*() const { return state_; }
  State* operator->() const { return &state_; }

  internal::Gpu& gpu(int index) const {
    if (!state_.HasGpu(index)) Die("there is no GPU " + std::to_string(index));
    return state_.gpus[index];
  }

  template <typename Predicate>
  void Await(const std::string& what, Predicate done) {
    if (!state_.changed.wait_for(lock_, kWaitTimeout, done)) {
      Die("gave up waiting for " + what);
    }
  }

 private:
  std::unique_lock<std::mutex> lock_;
  State& state_;
};

std::string CheckedName(std::string_view base_name) {
  std::string name(base_name);
  if (!internal::IsImplemented(name)) Die("there is no call named " + name);
  return name;
}

internal::CallRecord RecordOf(std::string_view base_name) {
  const std::string name = CheckedName(base_name);
  const LockedState state;
  const auto found = state->calls.find(name);
  return found == state->calls.end() ? internal::CallRecord() : found->second;
}

void SetNthCallFailure(uint64_t n, std::string_view base_name, CUresult error,
                       bool sticky) {
  const LockedState state;
  state->nth_call_failure = {base_name.empty() ? "" : CheckedName(base_name), n,
                             error, sticky};
  state->last_failed_call = {};
}

}  // namespace

void Reset(const Config& config) {
  if (config.gpus < 0) Die("the number of GPUs is negative");
  if (config.hardware_queues < 1) Die("a GPU needs a hardware queue");
  const std::lock_guard lock(internal::Mutex());
  internal::ReplaceState(config);
}

std::ostream& operator<<(std::ostream& out, const Usage& usage) {
  return out << "{retained_contexts: " << usage.retained_contexts
             << ", streams: " << usage.streams << ", events: " << usage.events
             << ", modules: " << usage.modules
             << ", reservations: " << usage.reservations
             << ", registrations: " << usage.registrations
             << ", device_bytes: " << usage.device_bytes
             << ", host_bytes: " << usage.host_bytes
             << ", graphs: " << usage.graphs << "}";
}

Usage CurrentUsage() { return UsageOf(*LockedState()); }

Usage FreedWithContexts() { return LockedState()->freed_with_contexts; }

uint64_t DeviceBytes(int gpu) { return LockedState().gpu(gpu).used_bytes; }

bool ContextWasCreated(int gpu) {
  return LockedState().gpu(gpu).context_generation > 0;
}

int NumaNodeOf(const void* host_vmm_address) {
  const LockedState state;
  const auto region = FindRegion(*state, internal::AddressOf(host_vmm_address));
  if (region == nullptr || region->kind != MemoryRegion::Kind::kMapping)
    return -1;
  return region->pages->numa_node();
}

uint64_t Calls(std::string_view base_name) { return RecordOf(base_name).count; }

std::set<std::thread::id> ThreadsThatCalled(std::string_view base_name) {
  return RecordOf(base_name).threads;
}

uint64_t TotalCalls() { return LockedState()->total_calls; }

std::map<std::string, uint64_t> CallsByName() {
  const LockedState state;
  std::map<std::string, uint64_t> counts;
  for (const auto& [base_name, record] : state->calls) {
    if (internal::CountsInTotal(base_name))
      counts.emplace(base_name, record.count);
  }
  return counts;
}

uint64_t Submissions() { return LockedState()->submissions; }

void WaitForSubmissions(uint64_t total) {
  LockedState state;
  state.Await(std::to_string(total) + " submissions",
              [&] { return state->submissions >= total; });
}

void FailCalls(std::string_view base_name, CUresult error, int skip,
               int count) {
  const LockedState state;
  state->failures[CheckedName(base_name)] = {error, skip, count};
}

void FailNthCall(uint64_t n, CUresult error, std::string_view base_name) {
  SetNthCallFailure(n, base_name, error, /*sticky=*/false);
}

void FaultAtNthCall(uint64_t n, std::string_view base_name) {
  SetNthCallFailure(n, base_name, CUDA_ERROR_ILLEGAL_ADDRESS, /*sticky=*/true);
}

std::string LastFailedCall() {
  return std::string(LockedState()->last_failed_call);
}

void ClearFailures() {
  const LockedState state;
  state->failures.clear();
  state->nth_call_failure.reset();
}

void SetOutsideUse(int gpu, uint64_t bytes) {
  LockedState().gpu(gpu).outside_bytes = bytes;
}

void RaiseStickyError(int gpu, CUresult error) {
  const LockedState state;
  if (state.gpu(gpu).sticky_error == CUDA_SUCCESS) FailGpu(*state, gpu, error);
}

HeldCalls::HeldCalls(std::string_view base_name) {
  const LockedState state;
  id_ = internal::NewId();
  state->holds[id_] = {CheckedName(base_name)};
}

void HeldCalls::WaitForArrivals(int n) {
  LockedState state;
  state.Await(std::to_string(n) + " held calls", [&] {
    const auto hold = state->holds.find(id_);
    return hold == state->holds.end() || hold->second.arrivals >= n;
  });
}

void HeldCalls::Release() {
  const LockedState state;
  state->holds.erase(id_);
  state->changed.notify_all();
}

PausedGpu::PausedGpu(int gpu, bool kernels_only) {
  const LockedState state;
  state.gpu(gpu);  // Checks the number.
  id_ = internal::NewId();
  state->pauses.emplace(id_, internal::Pause{gpu, kernels_only});
}

void PausedGpu::Step(int operations) {
  const LockedState state;
  const auto pause = state->pauses.find(id_);
  if (pause != state->pauses.end()) pause->second.steps += operations;
  state->changed.notify_all();
}

void PausedGpu::Resume() {
  const LockedState state;
  state->pauses.erase(id_);
  state->changed.notify_all();
}

}  // namespace fake_cuda
