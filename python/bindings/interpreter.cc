#include "bindings/interpreter.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "bindings/errors.h"
#include "core/clock.h"
#include "core/errors.h"
#include "core/futex.h"
#include "core/leak.h"
#include "core/status_macros.h"
#include "core/thread.h"

namespace berth::python {
namespace {

std::atomic<bool> interpreter_closed = false;
// The thread that runs the exit handlers may go on using Python.
thread_local bool closed_by_this_thread = false;

// The calls of RunWithGil that have not returned: all, and this thread's.
std::atomic<int> calls_with_gil = 0;
thread_local int own_calls_with_gil = 0;

std::atomic<PythonResource*> pending_releases = nullptr;
// A futex word, which is 1 while the release thread waits for a resource.
std::atomic<uint32_t> release_thread_sleeps = 0;
// Guarded by the GIL.
bool has_release_thread = false;

// An exiting CPython ends any other thread that asks for the GIL, with
// pthread_exit. That unwinds the stack, which aborts the process at the first
// destructor or catch (...). So block the thread for good instead.
template <typename Function>
void BlockIfPythonEndsThread(Function function) {
  try {
    function();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

bool HoldsGil() {
#ifdef Py_LIMITED_API
  // From Python 3.12 on, a thread has a current state only with the GIL.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

// Waits before taking the GIL, so that it takes the GIL at most 100 times a
// second, and not at all while the application's calls release the resources.
void RunReleaseThread() {
  pthread_setname_np(pthread_self(), "berth-python");
  do {
    release_thread_sleeps = 1;
    while (pending_releases == nullptr && release_thread_sleeps == 1)
      internal::SleepWhile(&release_thread_sleeps, 1, std::chrono::hours(1));
    release_thread_sleeps = 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  } while (pending_releases == nullptr || RunWithGil(ReleasePending));
}

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  calls_with_gil = own_calls_with_gil;
  has_release_thread = false;
});

}  // namespace

GilReleased::~GilReleased() {
  BlockIfPythonEndsThread([this] { PyEval_RestoreThread(state_); });
}

bool RunWithGil(absl::FunctionRef<void()> function) {
  ++calls_with_gil;
  const bool may_run = !interpreter_closed || closed_by_this_thread;
  if (may_run) {
    ++own_calls_with_gil;
    BlockIfPythonEndsThread([&] {
      const PyGILState_STATE state = PyGILState_Ensure();
      function();
      PyGILState_Release(state);
    });
    --own_calls_with_gil;
  }
  --calls_with_gil;
  return may_run;
}

absl::Status CheckSignals() {
  bool raised = false;
  RunWithGil([&] { raised = PyErr_CheckSignals() != 0; });
  return raised ? absl::CancelledError("a signal handler raised")
                : absl::OkStatus();
}

absl::Status PollUntil(absl::FunctionRef<bool()> done) {
  // Sleeping adds up to 0.2 ms, which would be most of a short wait.
  constexpr int kPollsWithoutSleep = 1000;
  constexpr int kPollsPerSignalCheck = 250;
  for (int64_t polls = 0; !done(); ++polls) {
    if (polls < kPollsWithoutSleep) {
      std::this_thread::yield();
      continue;
    }
    if (polls % kPollsPerSignalCheck == 0)
      BERTH_RETURN_IF_ERROR(CheckSignals());
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return absl::OkStatus();
}

void ReleaseLater(PythonResource* resource) {
  resource->next = pending_releases.load(std::memory_order_relaxed);
  while (!pending_releases.compare_exchange_weak(resource->next, resource)) {
  }
  if (release_thread_sleeps == 1 && release_thread_sleeps.exchange(0) == 1)
    internal::WakeSleepers(&release_thread_sleeps);
}

void ReleasePending() {
  if (pending_releases.load(std::memory_order_relaxed) == nullptr) return;
  for (PythonResource* next = pending_releases.exchange(nullptr);
       next != nullptr;) {
    delete std::exchange(next, next->next);
  }
}

void StartReleaseThread() {
  if (has_release_thread) return;
  std::thread thread = internal::StartThread(RunReleaseThread);
  if (!thread.joinable())
    RaiseStatus(internal::NoThread("releasing Python objects"));
  thread.detach();
  has_release_thread = true;
}

void DropWithoutGil(Owner object) {
  // A thread that the destructor would wait for may never get the GIL again.
  if (interpreter_closed) return internal::LeakOnPurpose(std::move(object));
  // The garbage collector can run in a policy.
  if (in_policy)
    return internal::StopOnAnotherThread([last = std::move(object)] {});
  WithoutGil([&] { object = nullptr; });
}

Owner DroppedWithoutGil(Owner object) {
  const void* const address = object.get();
  return {address, [held = std::move(object)](const void* /*address*/) mutable {
            if (interpreter_closed || HoldsGil())
              DropWithoutGil(std::move(held));
            held = nullptr;
          }};
}

void CloseAtExit(nb::handle object, const char* method) {
  nb::module_::import_("berth._exit").attr("close_at_exit")(object, method);
}

void CloseInterpreter() {
  using internal::Clock;
  closed_by_this_thread = true;
  interpreter_closed = true;
  const GilReleased released;
  const internal::Instant give_up = Clock::now() + std::chrono::seconds(2);
  while (calls_with_gil != 0 && Clock::now() < give_up)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace berth::python
