#ifndef BERTH_BACKEND_OPENCL_OPENCL_DEVICE_H_
#define BERTH_BACKEND_OPENCL_OPENCL_DEVICE_H_

#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/opencl/api.h"
#include "backend/opencl/awaited_events.h"
#include "backend/opencl/context.h"
#include "backend/opencl/device_facts.h"
#include "backend/opencl/kernels.h"

namespace berth::internal::opencl {

struct QueueProperties {
  bool high_priority = false;
  // Needed to time events.
  bool profiling = false;
};

// What all the services of a process share on one device. It lasts until the
// process ends, so its kernels are compiled once. Thread-safe.
class OpenClDevice {
 public:
  // Creates the device's context if needed.
  static absl::StatusOr<OpenClDevice*> Get(int ordinal);

  const DeviceFacts& facts() const { return facts_; }
  Context& context() const { return context_; }
  // The error says why the kernels could not be built.
  absl::StatusOr<Kernels*> kernels() const;
  AwaitedEvents& awaited() { return awaited_; }
  // A queue that never waits for anything.
  cl_command_queue idle_queue() const { return idle_queue_.get(); }

  // The queue that a StreamView's handle stands for. OpenCL has no default
  // queue on the host, so a null handle means one that Berth has created.
  cl_command_queue QueueFor(void* handle) const {
    return handle == nullptr ? default_queue_.get()
                             : static_cast<cl_command_queue>(handle);
  }
  absl::StatusOr<OwnedQueue> CreateQueue(QueueProperties properties) const;
  // InvalidArgument unless `queue` is in order, and on this device and context.
  absl::Status CheckOwns(cl_command_queue queue) const;

  // OpenCL cannot wait for a whole device, so CaptureAll covers the default
  // queue, and the work that was in a queue between these two calls.
  void Track(cl_command_queue queue);
  void Untrack(cl_command_queue queue);
  absl::StatusOr<std::unique_ptr<Fence>> CaptureAll();

 private:
  OpenClDevice(const DeviceFacts& facts, Context& context)
      : facts_(facts), context_(context) {}

  const DeviceFacts& facts_;
  Context& context_;
  OwnedQueue default_queue_;
  OwnedQueue idle_queue_;
  absl::StatusOr<std::unique_ptr<Kernels>> kernels_;
  AwaitedEvents awaited_;

  std::mutex mutex_;
  std::multiset<cl_command_queue> tracked_;
  // The ends of the queues that are no longer tracked, and may still be busy.
  std::vector<std::shared_ptr<Fence>> untracked_ends_;
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_OPENCL_DEVICE_H_
