#include "backend/opencl/opencl_event.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "backend/opencl/opencl_device.h"
#include "core/clock.h"
#include "core/extent.h"
#include "core/status_macros.h"

namespace berth::internal::opencl {
namespace {

// An After holds either a cl_event or an OpenClEvent's handle. Only the second
// has this bit set, as both kinds of object are aligned.
constexpr uintptr_t kOwnEventBit = 1;

class OpenClFence final : public Fence {
 public:
  OpenClFence(OwnedEvent event, Position position,
              std::vector<OwnedEvent> awaited)
      : event_(std::move(event)),
        position_(position),
        awaited_(std::move(awaited)) {}

  absl::StatusOr<bool> Passed() override {
    BERTH_ASSIGN_OR_RETURN(const bool complete, IsComplete(event_.get()));
    if (complete) BERTH_RETURN_IF_ERROR(CheckNoneFailed(awaited_));
    return complete;
  }
  Position position() const override { return position_; }

 private:
  const OwnedEvent event_;
  const Position position_;
  const std::vector<OwnedEvent> awaited_;
};

absl::StatusOr<cl_int> ExecutionStatus(cl_event event) {
  cl_int status = CL_QUEUED;
  BERTH_RETURN_IF_ERROR(Check(ReadInfo(status, Cl().clGetEventInfo, event,
                                       CL_EVENT_COMMAND_EXECUTION_STATUS),
                              "clGetEventInfo"));
  return status;
}

// Takes a reference to the application's event, and makes sure that its command
// will start.
absl::StatusOr<OwnedEvent> AdoptEvent(cl_event event) {
  if (event == nullptr) return absl::InvalidArgumentError("the event is null");
  BERTH_RETURN_IF_ERROR(Check(Cl().clRetainEvent(event), "clRetainEvent"));
  OwnedEvent owned(event);
  BERTH_ASSIGN_OR_RETURN(const cl_int status, ExecutionStatus(event));
  cl_command_queue queue = nullptr;
  if (status == CL_QUEUED)
    ReadInfo(queue, Cl().clGetEventInfo, event, CL_EVENT_COMMAND_QUEUE);
  if (queue != nullptr)
    BERTH_RETURN_IF_ERROR(Check(Cl().clFlush(queue), "clFlush"));
  return owned;
}

}  // namespace

absl::StatusOr<bool> IsComplete(cl_event event) {
  BERTH_ASSIGN_OR_RETURN(const cl_int status, ExecutionStatus(event));
  if (status >= CL_COMPLETE) return status == CL_COMPLETE;
  return absl::DataLossError(Check(status, "a command").message());
}

absl::StatusOr<bool> CompletesSoon(cl_event event) {
  const Instant give_up = Clock::now() + std::chrono::milliseconds(10);
  absl::StatusOr<bool> complete = IsComplete(event);
  while (complete.ok() && !*complete && Clock::now() < give_up) {
    std::this_thread::sleep_for(std::chrono::microseconds(10));
    complete = IsComplete(event);
  }
  return complete;
}

absl::Status CheckNoneFailed(const std::vector<OwnedEvent>& events) {
  for (const OwnedEvent& event : events)
    BERTH_RETURN_IF_ERROR(IsComplete(event.get()).status());
  return absl::OkStatus();
}

OwnedEvent Retain(cl_event event) {
  if (event != nullptr) Cl().clRetainEvent(event);
  return OwnedEvent(event);
}

absl::Status AwaitEvent(cl_event event) {
  const cl_int result = Cl().clWaitForEvents(1, &event);
  // The event's own status says more than the wait's.
  BERTH_RETURN_IF_ERROR(IsComplete(event).status());
  return Check(result, "clWaitForEvents");
}

absl::StatusOr<OwnedEvent> EnqueueMarker(cl_command_queue queue) {
  cl_event event = nullptr;
  BERTH_RETURN_IF_ERROR(
      Check(Cl().clEnqueueMarkerWithWaitList(queue, 0, nullptr, &event),
            "clEnqueueMarkerWithWaitList"));
  OwnedEvent marker(event);
  BERTH_RETURN_IF_ERROR(Check(Cl().clFlush(queue), "clFlush"));
  return marker;
}

absl::StatusOr<OwnedEvent> EventFor(OpenClDevice& device, After after) {
  if (after.kind() == After::Kind::kNothing) return nullptr;
  if (after.kind() == After::Kind::kEvent) {
    if (const OpenClEvent* own = OpenClEvent::FromHandle(after.handle()))
      return own->Latest();
    return AdoptEvent(static_cast<cl_event>(after.handle()));
  }
  OpenClDevice* owner = &device;
  if (after.handle() == nullptr && after.ordinal() >= 0) {
    BERTH_ASSIGN_OR_RETURN(owner, OpenClDevice::Get(after.ordinal()));
  }
  return EnqueueMarker(owner->QueueFor(after.handle()));
}

std::unique_ptr<Fence> MakeFence(OwnedEvent event, cl_command_queue queue,
                                 std::vector<OwnedEvent> awaited) {
  static constinit std::atomic<uint64_t> fences = 0;
  return std::make_unique<OpenClFence>(
      std::move(event), Fence::Position{queue, ++fences}, std::move(awaited));
}

OpenClEvent* OpenClEvent::FromHandle(void* handle) {
  if ((AddressOf(handle) & kOwnEventBit) == 0) return nullptr;
  return reinterpret_cast<OpenClEvent*>(AddressOf(handle) - kOwnEventBit);
}

void* OpenClEvent::handle() const {
  return reinterpret_cast<void*>(AddressOf(this) + kOwnEventBit);
}

absl::Status OpenClEvent::Record(StreamView stream) {
  cl_command_queue queue = device_.QueueFor(stream.handle());
  BERTH_RETURN_IF_ERROR(device_.CheckOwns(queue));
  BERTH_ASSIGN_OR_RETURN(OwnedEvent marker, EnqueueMarker(queue));
  latest_.Set(std::move(marker));
  return absl::OkStatus();
}

absl::StatusOr<bool> OpenClEvent::Query() {
  const OwnedEvent latest = Latest();
  if (latest == nullptr) return true;
  return IsComplete(latest.get());
}

absl::Status OpenClEvent::Synchronize() {
  const OwnedEvent latest = Latest();
  return latest == nullptr ? absl::OkStatus() : AwaitEvent(latest.get());
}

absl::StatusOr<absl::Duration> OpenClEvent::Since(backend::Event& start) {
  BERTH_ASSIGN_OR_RETURN(const int64_t from,
                         static_cast<OpenClEvent&>(start).ReachedAt());
  BERTH_ASSIGN_OR_RETURN(const int64_t to, ReachedAt());
  return absl::Nanoseconds(to - from);
}

absl::StatusOr<int64_t> OpenClEvent::ReachedAt() const {
  const OwnedEvent latest = Latest();
  bool reached = false;
  if (latest != nullptr) {
    BERTH_ASSIGN_OR_RETURN(reached, IsComplete(latest.get()));
  }
  if (!reached) {
    return absl::FailedPreconditionError(
        "both events must have been recorded, and reached");
  }
  cl_ulong nanoseconds = 0;
  const cl_int result = ReadInfo(nanoseconds, Cl().clGetEventProfilingInfo,
                                 latest.get(), CL_PROFILING_COMMAND_END);
  if (result == CL_PROFILING_INFO_NOT_AVAILABLE) {
    return absl::FailedPreconditionError(
        "an event was recorded on a queue without CL_QUEUE_PROFILING_ENABLE");
  }
  BERTH_RETURN_IF_ERROR(Check(result, "clGetEventProfilingInfo"));
  return static_cast<int64_t>(nanoseconds);
}

}  // namespace berth::internal::opencl
