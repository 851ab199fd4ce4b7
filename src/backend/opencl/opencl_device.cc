#include "backend/opencl/opencl_device.h"

#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "backend/joint_fence.h"
#include "backend/opencl/opencl_event.h"
#include "backend/opencl/signal_handlers.h"
#include "core/status_macros.h"
#include "core/thread.h"

namespace berth::internal::opencl {

absl::StatusOr<OpenClDevice*> OpenClDevice::Get(int ordinal) {
  BERTH_RETURN_IF_ERROR(CheckDriversAreUsable());
  BERTH_RETURN_IF_ERROR(ListDevices().status());
  if (std::cmp_greater_equal(ordinal, ListDevices()->size())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("there is no opencl:%d", ordinal));
  }
  const DeviceFacts& facts = (*ListDevices())[ordinal];
  BERTH_RETURN_IF_ERROR(facts.usable);

  static constinit std::mutex mutex;
  static auto* const devices = new std::map<int, OpenClDevice*>();
  const std::lock_guard lock(mutex);
  if (const auto found = devices->find(ordinal); found != devices->end())
    return found->second;
  // Block signals, so that the driver's new threads never handle any.
  const SignalsBlocked blocked;
  const SignalHandlersKept kept;
  BERTH_ASSIGN_OR_RETURN(Context* const context, Context::Of(facts));
  std::unique_ptr<OpenClDevice> device(new OpenClDevice(facts, *context));
  BERTH_ASSIGN_OR_RETURN(device->default_queue_,
                         device->CreateQueue({.profiling = true}));
  BERTH_ASSIGN_OR_RETURN(device->idle_queue_, device->CreateQueue({}));
  device->Track(device->default_queue_.get());
  device->kernels_ = Kernels::Build(*context, facts);
  return (*devices)[ordinal] = device.release();
}

absl::StatusOr<Kernels*> OpenClDevice::kernels() const {
  BERTH_RETURN_IF_ERROR(kernels_.status());
  return kernels_->get();
}

absl::StatusOr<OwnedQueue> OpenClDevice::CreateQueue(
    QueueProperties properties) const {
  std::vector<cl_queue_properties> list;
  if (properties.profiling)
    list.insert(list.end(), {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE});
  if (properties.high_priority && facts_.has_priority_hints)
    list.insert(list.end(),
                {CL_QUEUE_PRIORITY_KHR, CL_QUEUE_PRIORITY_HIGH_KHR});
  list.push_back(0);
  const SignalsBlocked blocked;
  cl_int result = CL_SUCCESS;
  OwnedQueue queue(Cl().clCreateCommandQueueWithProperties(
      context_.handle(), facts_.id, list.data(), &result));
  BERTH_RETURN_IF_ERROR(Check(result, "clCreateCommandQueueWithProperties"));
  return queue;
}

absl::Status OpenClDevice::CheckOwns(cl_command_queue queue) const {
  cl_context context = nullptr;
  cl_device_id device = nullptr;
  cl_command_queue_properties properties = 0;
  ReadInfo(context, Cl().clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT);
  ReadInfo(device, Cl().clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE);
  ReadInfo(properties, Cl().clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
  if (context != context_.handle() || device != facts_.id) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the queue is not on the device and the context of opencl:%d",
        facts_.properties.ordinal));
  }
  if ((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
    return absl::InvalidArgumentError(
        "the queue runs its commands out of order, so it is not a stream");
  }
  return absl::OkStatus();
}

void OpenClDevice::Track(cl_command_queue queue) {
  const std::lock_guard lock(mutex_);
  tracked_.insert(queue);
}

void OpenClDevice::Untrack(cl_command_queue queue) {
  absl::StatusOr<OwnedEvent> end = EnqueueMarker(queue);
  const std::lock_guard lock(mutex_);
  tracked_.erase(tracked_.find(queue));
  if (!tracked_.contains(queue)) awaited_.Forget(queue);
  std::erase_if(untracked_ends_, [](const std::shared_ptr<Fence>& fence) {
    return HasStopped(fence->Passed());
  });
  if (end.ok()) untracked_ends_.push_back(MakeFence(*std::move(end)));
}

absl::StatusOr<std::unique_ptr<Fence>> OpenClDevice::CaptureAll() {
  JointFence all;
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Fence>& end : untracked_ends_) all.Add(end);
  for (cl_command_queue queue : tracked_) {
    BERTH_ASSIGN_OR_RETURN(OwnedEvent end, EnqueueMarker(queue));
    all.Add(MakeFence(std::move(end)));
  }
  return all.Copy();
}

}  // namespace berth::internal::opencl
