#include "backend/opencl/opencl_stream.h"

#include <memory>
#include <mutex>
#include <utility>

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

void RunHostStep(HostStep& step) {
  const bool started = AwaitEvent(step.start.get()).ok();
  queue_of_this_thread = step.queue;
  if (started) step.function();
  step.function = nullptr;
  queue_of_this_thread = nullptr;
  Cl().clSetUserEventStatus(
      step.done.get(),
      started ? CL_COMPLETE : CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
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

// OpenCL cannot ask whether a queue is idle, and the application can add
// commands that Berth does not see. So this enqueues a marker, and gives the
// driver a moment to complete it.
absl::StatusOr<bool> OpenClStream::Query() {
  if (const OwnedEvent latest = latest_.Get()) {
    BERTH_ASSIGN_OR_RETURN(const bool complete, IsComplete(latest.get()));
    if (!complete) return false;
  }
  BERTH_ASSIGN_OR_RETURN(OwnedEvent marker, EnqueueMarker(queue_));
  absl::StatusOr<bool> complete = CompletesSoon(marker.get());
  latest_.Set(std::move(marker));
  return complete;
}

// Waits for a marker, because clFinish does not report a failed command.
absl::Status OpenClStream::Synchronize() {
  if (queue_of_this_thread == queue_) {
    return absl::FailedPreconditionError(
        "a function on a stream cannot wait for that stream");
  }
  BERTH_ASSIGN_OR_RETURN(const OwnedEvent marker, EnqueueMarker(queue_));
  return AwaitEvent(marker.get());
}

absl::Status OpenClStream::Wait(After after) {
  BERTH_ASSIGN_OR_RETURN(OwnedEvent event, EventFor(device_, after));
  if (event == nullptr) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const bool complete, IsComplete(event.get()));
  if (complete) return absl::OkStatus();
  cl_context context = nullptr;
  ReadInfo(context, Cl().clGetEventInfo, event.get(), CL_EVENT_CONTEXT);
  if (context == device_.context().handle()) return EnqueueBarrier(event.get());
  // A queue can wait only for events of its own context.
  return EnqueueHostStep(std::move(event), [] {});
}

absl::Status OpenClStream::Call(Task function) {
  // Keeps two functions from sharing one gap between a marker and a barrier,
  // where they would run together. Several streams can wrap one queue.
  static constinit std::mutex order;
  const std::lock_guard lock(order);
  BERTH_ASSIGN_OR_RETURN(OwnedEvent marker, EnqueueMarker(queue_));
  return EnqueueHostStep(std::move(marker), std::move(function));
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

absl::Status OpenClStream::EnqueueHostStep(OwnedEvent event, Task function) {
  if (!HostStepWorkers().Prepare()) return NoThread("a stream");
  cl_int result = CL_SUCCESS;
  OwnedEvent done(Cl().clCreateUserEvent(device_.context().handle(), &result));
  BERTH_RETURN_IF_ERROR(Check(result, "clCreateUserEvent"));
  absl::Status status = EnqueueBarrier(done.get());
  auto* const step = new HostStep{queue_, std::move(event), std::move(function),
                                  std::move(done)};
  if (status.ok()) {
    status = Check(Cl().clSetEventCallback(step->start.get(), CL_COMPLETE,
                                           PostHostStep, step),
                   "clSetEventCallback");
  }
  if (status.ok()) return status;
  // Nothing else will complete the event, and the queue may be waiting for it.
  Cl().clSetUserEventStatus(step->done.get(), CL_COMPLETE);
  delete step;
  return status;
}

}  // namespace berth::internal::opencl
