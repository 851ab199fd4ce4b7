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
  // The GPU schedules this stream's kernels first when it has a choice.
  bool high_priority = false;
};

// A reference-counted handle on a stream, for the application's own work.
// Thread-safe, and may outlive the service. No call changes the current device.
// Dropping the last handle cancels nothing; on a cpu device it blocks until the
// queued work has finished.
//
// Without Capabilities::streams, Create and Wrap are Unimplemented. Other calls
// return the driver's error, which is DataLoss if the device has failed.
class Stream {
 public:
  // Creates a stream that does not synchronise with the default stream.
  static absl::StatusOr<Stream> Create(const Device& device,
                                       StreamOptions options = {});
  // Wraps a stream that the caller owns and keeps alive, or by default the
  // device's default stream. InvalidArgument if the stream is another GPU's.
  static absl::StatusOr<Stream> Wrap(const Device& device,
                                     StreamView stream = {});

  // Has no move operations, so that a handle is never empty.
  Stream(const Stream&) = default;
  Stream& operator=(const Stream&) = default;

  // The index for Service::device().
  int device() const;
  // The driver's handle. On CUDA, cuda() returns it as a cudaStream_t. For
  // OpenCL, see <berth/opencl.h>.
  void* handle() const { return view_.handle(); }
  CUstream_st* cuda() const { return static_cast<CUstream_st*>(handle()); }

  // NOLINTBEGIN(google-explicit-constructor): pass streams as they are.
  operator StreamView() const { return view_; }
  operator After() const { return view_; }
  // NOLINTEND(google-explicit-constructor)

  // Whether all work queued on the stream has finished. On OpenCL the answer
  // can take 10 ms, and is false if the driver gives none by then.
  absl::StatusOr<bool> Query() const;
  // Blocks until all work queued on the stream has finished.
  absl::Status Synchronize() const;

  // Makes later work on this stream wait for an event or another stream of the
  // same back end.
  absl::Status Wait(After after) const;
  // Makes later work on this stream wait for a copy to end; check the future
  // for the copy's status. A GPU can safely wait only for work that is already
  // queued on it, so on a GPU this call blocks until Berth has queued the last
  // part of the copy. If the future belongs to any other kind of request, the
  // call blocks until the reply. FailedPrecondition inside Device::Submit.
  absl::Status Wait(const Future<void>& copy) const;

  // Queues a function to run on the host, in stream order. On a cpu device this
  // is how a kernel is launched. On a GPU, neither the function nor the
  // destructors of its captures may call CUDA. The function is skipped if the
  // device has failed, and exceptions from it are logged.
  //
  // The stream's or the driver's thread runs the function and, unless it was
  // captured in a graph, destroys it. A device fault does not stop a running
  // function, which may still be using buffers. So after a fault, until the
  // function returns, Device::Submit requests and graphs on this device keep
  // their buffers alive, and those requests are not answered.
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
