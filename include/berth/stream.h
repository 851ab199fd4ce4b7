#ifndef BERTH_STREAM_H_
#define BERTH_STREAM_H_

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/device.h"
#include "berth/future.h"
#include "berth/internal/access.h"
#include "berth/stream_view.h"

namespace berth {
namespace backend {
class Stream;
}  // namespace backend
namespace internal {
class DeviceHandle;
}  // namespace internal

struct StreamOptions {
  // Its kernels go ahead of other streams' when there is a choice.
  bool high_priority = false;
};

// A counted handle on a stream, for the application's own work. Thread-safe,
// and it may outlive the service. No call changes the current device. Dropping
// the last handle cancels nothing; on a cpu device it waits for the work.
//
// Without Capabilities::streams, Create and Wrap are Unimplemented. Other calls
// fail with the driver's reason, as DataLoss if the device has failed.
class Stream {
 public:
  // A new stream, which does not synchronise with the default one.
  static absl::StatusOr<Stream> Create(const Device& device,
                                       StreamOptions options = {});
  // One of the device's hardware that the caller owns and keeps alive, or its
  // default stream. InvalidArgument if it is another's.
  static absl::StatusOr<Stream> Wrap(const Device& device,
                                     StreamView stream = {});

  // There is no move, so that no handle is ever empty.
  Stream(const Stream&) = default;
  Stream& operator=(const Stream&) = default;

  // The index for Service::device().
  int device() const;
  // The driver's own handle, and the same as a cudaStream_t for a GPU's.
  void* handle() const { return view_.handle(); }
  CUstream_st* cuda() const { return static_cast<CUstream_st*>(handle()); }

  // NOLINTBEGIN(google-explicit-constructor): pass streams as they are.
  operator StreamView() const { return view_; }
  operator After() const { return view_; }
  // NOLINTEND(google-explicit-constructor)

  // Whether all its work has finished.
  absl::StatusOr<bool> Query() const;
  // Blocks until it has.
  absl::Status Synchronize() const;

  // Makes later work wait for an event or another stream of this back end.
  absl::Status Wait(After after) const;
  // Makes later work wait for a copy to end; its future says how it did. A GPU
  // can safely wait only for what is queued on it, so there this blocks until
  // the copy's last part is, or for any other kind of request until the reply.
  // FailedPrecondition inside Device::Submit.
  absl::Status Wait(const Future<void>& copy) const;

  // Queues a function that runs on the host. On a cpu device that is how a
  // kernel is launched. On a GPU neither it nor what it captures may call CUDA.
  // It is skipped if the device has failed, and what it throws is logged.
  //
  // A thread of the stream's or the driver's runs it and, outside a graph,
  // destroys it. A fault does not stop one that has begun, so a launch or a
  // graph on this device keeps its buffers, and the launch its reply, until the
  // function returns.
  absl::Status Call(absl::AnyInvocable<void()> function) const;

  friend bool operator==(const Stream& a, const Stream& b) {
    return a.view_ == b.view_ && a.device_ == b.device_;
  }

 private:
  friend struct internal::Access;

  Stream(std::shared_ptr<internal::DeviceHandle> handle,
         std::shared_ptr<backend::Stream> stream);

  std::shared_ptr<internal::DeviceHandle> device_;
  std::shared_ptr<backend::Stream> stream_;
  StreamView view_;
};

}  // namespace berth

#endif  // BERTH_STREAM_H_
