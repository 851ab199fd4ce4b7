#include "backend/opencl/opencl_stream.h"

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "backend/opencl/opencl_event.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal::opencl {
namespace {

// OpenCL has no command that runs a host function on every device. So a queue
// waits for a user event, which a worker completes after the function.
struct HostStep {
  cl_command_queue queue;
  OwnedEvent start;
  Task function;
  OwnedEvent done;
};

// The queue whose host function this thread is running, if any.
thread_local cl_command_queue queue_of_this_thread = nullptr;

// Starts a thread for each function that runs at once, as one may block until
// another stream's has run. Never destroyed: a driver may call back at exit.
WorkerPool& HostStepWorkers() {
  constexpr size_t kMaxThreads = 1024;
  static auto* const workers = new WorkerPool("berth-stream", kMaxThreads);
  return *workers;
}

// Apart from HostStepWorkers, as an event may be waiting for a function.
WorkerPool& EventWaiters() {
  constexpr size_t kMaxThreads = 1024;
  static auto* const workers = new WorkerPool("berth-wait", kMaxThreads);
  return *workers;
}

void RunHostStep(HostStep& step) {
  const bool started = AwaitEvent(step.start.get()).ok();
  queue_of_this_thread = step.queue;
  if (started) step.function();
  step.function = nullptr;
  queue_of_this_thread = nullptr;
  Cl().clSetUserEventStatus(step.done.get(), CL_COMPLETE);
}

// An event's callback must return promptly, so it leaves the work to a worker.
void CL_CALLBACK PostHostStep(cl_event /*event*/, cl_int /*status*/,
                              void* step) {
  HostStepWorkers().Post(
      [owned = std::unique_ptr<HostStep>(static_cast<HostStep*>(step))] {
        RunHostStep(*owned);
      });
}

}  // namespace

OpenClStream::OpenClStream(OpenClDevice& device, OwnedQueue queue)
    : device_(device),
      owned_(std::move(queue)),
      queue_(device.QueueFor(owned_.get())) {
  if (owned_ != nullptr) device_.Track(queue_);
}

OpenClStream::~OpenClStream() {
  if (owned_ != nullptr) device_.Untrack(queue_);
}

// OpenCL cannot ask whether a queue is idle. So this gives the driver a moment
// to complete a marker.
absl::StatusOr<bool> OpenClStream::Query() {
  const OwnedEvent latest = latest_.Get();
  if (latest != nullptr && !IsComplete(latest.get()).value_or(true))
    return false;
  BERTH_ASSIGN_OR_RETURN(OwnedEvent marker, MarkEnd());
  absl::StatusOr<bool> complete = CompletesSoon(marker.get());
  latest_.Set(std::move(marker));
  if (complete.value_or(false))
    BERTH_RETURN_IF_ERROR(CheckNoneFailed(device_.awaited().Take(queue_)));
  return complete;
}

// Waits for a marker, because clFinish does not report a failed command.
absl::Status OpenClStream::Synchronize() {
  if (queue_of_this_thread == queue_) {
    return absl::FailedPreconditionError(
        "a function on a stream cannot wait for that stream");
  }
  const std::vector<OwnedEvent> awaited = device_.awaited().Take(queue_);
  const absl::StatusOr<OwnedEvent> marker = MarkEnd();
  absl::Status status =
      marker.ok() ? AwaitEvent(marker->get()) : marker.status();
  if (status.ok()) return CheckNoneFailed(awaited);
  // Earlier commands may still be running, and the caller may free their
  // memory.
  Cl().clFinish(queue_);
  return status;
}

absl::Status OpenClStream::Wait(After after) {
  BERTH_ASSIGN_OR_RETURN(OwnedEvent event, EventFor(device_, after));
  if (event == nullptr) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const bool complete, IsComplete(event.get()));
  if (complete) return absl::OkStatus();
  cl_context context = nullptr;
  ReadInfo(context, Cl().clGetEventInfo, event.get(), CL_EVENT_CONTEXT);
  const bool is_own_marker = after.kind() == After::Kind::kStream ||
                             OpenClEvent::FromHandle(after.handle()) != nullptr;
  if (is_own_marker && context == device_.context().handle())
    return EnqueueBarrier(event.get());

  // A queue can wait only for events of its own context. And when an event in a
  // wait list fails, a driver may fail later markers while earlier kernels
  // still run, or ignore it. Some call no callback either, so a thread waits.
  if (!EventWaiters().Prepare()) return NoThread("a stream");
  BERTH_ASSIGN_OR_RETURN(OwnedEvent done, EnqueueHostStep(event.get()));
  EventWaiters().Post([event = std::move(event), done = std::move(done)] {
    AwaitEvent(event.get()).IgnoreError();
    Cl().clSetUserEventStatus(done.get(), CL_COMPLETE);
  });
  return absl::OkStatus();
}

absl::Status OpenClStream::Call(Task function) {
  if (!HostStepWorkers().Prepare()) return NoThread("a stream");
  auto step = std::make_unique<HostStep>(
      HostStep{queue_, nullptr, std::move(function), nullptr});
  {
    // Keeps two functions from sharing one gap between a marker and a barrier,
    // where they would run together. Several streams can wrap one queue.
    static constinit std::mutex order;
    const std::lock_guard lock(order);
    BERTH_ASSIGN_OR_RETURN(step->start, EnqueueMarker(queue_));
    BERTH_ASSIGN_OR_RETURN(step->done, EnqueueHostStep(step->start.get()));
  }
  const cl_int result = Cl().clSetEventCallback(step->start.get(), CL_COMPLETE,
                                                PostHostStep, step.get());
  if (result == CL_SUCCESS) {
    [[maybe_unused]] HostStep* const owned_by_callback = step.release();
  } else {
    Cl().clSetUserEventStatus(step->done.get(), CL_COMPLETE);
  }
  return Check(result, "clSetEventCallback");
}

absl::Status OpenClStream::FillUniform(const backend::UniformFill& fill) {
  BERTH_ASSIGN_OR_RETURN(Kernels* const kernels, device_.kernels());
  BERTH_ASSIGN_OR_RETURN(OwnedEvent event,
                         kernels->EnqueueUniform(queue_, fill));
  latest_.Set(std::move(event));
  return Check(Cl().clFlush(queue_), "clFlush");
}

absl::Status OpenClStream::EnqueueBarrier(cl_event event) {
  cl_event barrier = nullptr;
  BERTH_RETURN_IF_ERROR(
      Check(Cl().clEnqueueBarrierWithWaitList(queue_, 1, &event, &barrier),
            "clEnqueueBarrierWithWaitList"));
  latest_.Set(OwnedEvent(barrier));
  return Check(Cl().clFlush(queue_), "clFlush");
}

absl::StatusOr<OwnedEvent> OpenClStream::EnqueueHostStep(cl_event start) {
  cl_int result = CL_SUCCESS;
  OwnedEvent done(Cl().clCreateUserEvent(device_.context().handle(), &result));
  BERTH_RETURN_IF_ERROR(Check(result, "clCreateUserEvent"));
  if (absl::Status status = EnqueueBarrier(done.get()); !status.ok()) {
    // Nothing else will complete the event, and the queue may be waiting for
    // it.
    Cl().clSetUserEventStatus(done.get(), CL_COMPLETE);
    return status;
  }
  device_.awaited().Add(queue_, Retain(start));
  return done;
}

absl::StatusOr<OwnedEvent> OpenClStream::MarkEnd() {
  absl::StatusOr<OwnedEvent> marker = EnqueueMarker(queue_);
  if (!absl::IsInternal(marker.status())) return marker;
  return absl::DataLossError(marker.status().message());
}

}  // namespace berth::internal::opencl
