#ifndef BERTH_BACKEND_OPENCL_OPENCL_STREAM_H_
#define BERTH_BACKEND_OPENCL_OPENCL_STREAM_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/opencl/api.h"
#include "backend/opencl/opencl_device.h"
#include "backend/opencl/opencl_event.h"
#include "core/worker_pool.h"

namespace berth::internal::opencl {

// An in-order command queue, for the application's own work.
class OpenClStream final : public backend::Stream {
 public:
  // A null `queue` means the device's default queue.
  OpenClStream(OpenClDevice& device, OwnedQueue queue);
  OpenClStream(const OpenClStream&) = delete;
  OpenClStream& operator=(const OpenClStream&) = delete;
  ~OpenClStream() override;

  void* handle() const override { return owned_.get(); }
  absl::StatusOr<bool> Query() override;
  absl::Status Synchronize() override;
  absl::Status Wait(After after) override;
  absl::Status Call(Task function) override;
  absl::Status FillUniform(const backend::UniformFill& fill) override;

 private:
  // Makes later commands wait for `event`, which is of this queue's context.
  absl::Status EnqueueBarrier(cl_event event);
  // Makes later commands wait for a new user event, which the caller must
  // complete once `start` has ended.
  absl::StatusOr<OwnedEvent> EnqueueHostStep(cl_event start);
  // The application can add commands that Berth does not see, so only a marker
  // tells when the queue is idle. DataLoss if the driver refuses it.
  absl::StatusOr<OwnedEvent> MarkEnd();

  OpenClDevice& device_;
  const OwnedQueue owned_;
  _cl_command_queue* const queue_;
  // The event of a recent command, which lets Query answer at once while that
  // command is unfinished.
  LatestEvent latest_;
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_OPENCL_STREAM_H_
