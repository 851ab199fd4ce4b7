// The rules for the GIL. A thread releases it before any call that can block.
// Berth's threads take it only to run the application's Python functions, and
// never to drop a reference.

#ifndef BERTH_PYTHON_INTERPRETER_H_
#define BERTH_PYTHON_INTERPRETER_H_

#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "berth/owner.h"

namespace berth::python {

namespace nb = nanobind;

// Releases the GIL for a scope. Unlike nb::gil_scoped_release, it is safe on a
// daemon thread that is still waiting when the interpreter exits.
class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased();

 private:
  PyThreadState* const state_;
};

template <typename Function>
auto WithoutGil(const Function& function) {
  const GilReleased released;
  return function();
}

// Runs `function` with the GIL, on any thread. Returns false, and runs nothing,
// once the interpreter has begun to exit.
bool RunWithGil(absl::FunctionRef<void()> function);

// Runs Python's signal handlers. Call without the GIL. If one raises, as for
// Ctrl-C, returns Cancelled and leaves the exception set for RaiseStatus.
absl::Status CheckSignals();

// Polls until `done` returns true, or a signal handler raises. Call without the
// GIL.
absl::Status PollUntil(absl::FunctionRef<bool()> done);

// Something that can be destroyed only with the GIL.
class PythonResource {
 public:
  PythonResource() = default;
  PythonResource(const PythonResource&) = delete;
  PythonResource& operator=(const PythonResource&) = delete;
  virtual ~PythonResource() = default;

  // For the list of resources that await their release.
  PythonResource* next = nullptr;
};

// Queues `resource` for ReleasePending. Never blocks, and needs no GIL.
void ReleaseLater(PythonResource* resource);
// Destroys the queued resources. Call with the GIL. A background thread also
// calls it, about 10 ms after a resource is queued.
void ReleasePending();
// Starts that thread, unless this process has it. Call with the GIL.
void StartReleaseThread();

// Returns a pointer that any thread may drop. Call with the GIL.
template <typename Resource>
std::shared_ptr<Resource> Retain(std::unique_ptr<Resource> resource) {
  StartReleaseThread();
  return {resource.release(), ReleaseLater};
}

// Set while this thread runs a Python policy. The thread is then an actor's, so
// it must not wait for the service.
inline thread_local bool in_policy = false;

// Drops `object`, whose destructor may wait for Berth's threads. Call with the
// GIL.
void DropWithoutGil(Owner object);

// Returns an Owner that any thread may drop, with or without the GIL, and that
// drops `object` without it.
Owner DroppedWithoutGil(Owner object);

// Holds a T whose destructor may wait for Berth's threads, as a member of a
// Python object.
template <typename T>
class BlockingHandle {
 public:
  BlockingHandle() = default;
  // NOLINTNEXTLINE(performance-unnecessary-value-param): some T only move.
  explicit BlockingHandle(T value)
      : value_(std::make_shared<T>(std::move(value))) {}
  BlockingHandle(BlockingHandle&&) noexcept = default;
  ~BlockingHandle() { reset(); }

  void reset() {
    if (value_ != nullptr) DropWithoutGil(std::move(value_));
  }
  T* get() const { return value_.get(); }
  T& operator*() const { return *value_; }
  T* operator->() const { return value_.get(); }

 private:
  std::shared_ptr<T> value_;
};

// Makes the exit handler call `object.method()`, if `object` is still alive.
void CloseAtExit(nb::handle object, const char* method);

// The exit handler's last step. Waits briefly for the Python functions that
// Berth's threads are running, and lets no more begin.
void CloseInterpreter();

}  // namespace berth::python

#endif  // BERTH_PYTHON_INTERPRETER_H_
