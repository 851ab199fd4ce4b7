// The calling thread's current device and stream, for code that launches its
// own kernels. Devices are named by the driver's ordinals here, as in
// cudaSetDevice, and not by a service's indices. Any thread may call these
// functions, which affect only that thread. They return the back end's or the
// device's error.

#ifndef BERTH_CURRENT_H_
#define BERTH_CURRENT_H_

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/device.h"
#include "berth/registry.h"
#include "berth/stream.h"

namespace berth {

// The ordinal of the device that this thread's kernel launches go to; initially
// 0. On CUDA it reflects cudaSetDevice calls, and creates no context.
absl::StatusOr<int> CurrentDevice(const Accelerator& backend);

// Makes a device current on this thread. A negative ordinal does nothing, and
// one that the back end does not have is InvalidArgument. Like cudaSetDevice,
// on CUDA it binds the GPU's primary context, creating it if necessary, and
// retains it until the process ends.
absl::Status SetDevice(const Accelerator& backend, int ordinal);
// Like SetDevice, and returns the previously current ordinal.
absl::StatusOr<int> ExchangeDevice(const Accelerator& backend, int ordinal);
// Like ExchangeDevice, but creates no context. If the GPU has no context yet,
// CurrentDevice reports `ordinal`, but no context is current until SetDevice is
// called.
absl::StatusOr<int> MaybeExchangeDevice(const Accelerator& backend,
                                        int ordinal);

// The stream that this thread last set for the device's physical GPU, or else
// the default stream. Berth's own requests ignore the current stream.
absl::StatusOr<Stream> CurrentStream(const Device& device);
// Makes `stream` this thread's current stream for its GPU. The thread keeps the
// stream alive until it sets another or exits. The current device is unchanged.
void SetStream(const Stream& stream);
// Like SetStream, and returns the previously current stream.
absl::StatusOr<Stream> ExchangeStream(const Stream& stream);

// Sets the calling thread's current device for a scope, and then restores the
// previous device and context. Given a Device or a Stream, the guard uses the
// service's reference to the context and, unlike SetDevice, does not retain the
// context until the process ends.
class [[nodiscard]] DeviceGuard {
 public:
  DeviceGuard(const Accelerator& backend, int ordinal);
  explicit DeviceGuard(const Device& device);
  explicit DeviceGuard(const Stream& stream);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

  // If this is an error, the guard changed nothing.
  const absl::Status& status() const { return status_; }

 private:
  void Enter(const internal::RegisteredBackend& backend, int ordinal);
  void Borrow(std::shared_ptr<internal::DeviceHandle> handle);

  absl::Status status_;
  std::shared_ptr<internal::DeviceHandle> bound_device_;
  // Null if there is nothing to undo.
  const internal::RegisteredBackend* backend_ = nullptr;
  int previous_ordinal_ = 0;
  void* previous_binding_ = nullptr;
};

// Makes a stream and its device current on the calling thread for a scope.
class [[nodiscard]] StreamGuard {
 public:
  explicit StreamGuard(const Stream& stream);
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard();

  // If this is an error, the guard changed nothing.
  const absl::Status& status() const { return device_.status(); }

 private:
  DeviceGuard device_;
  Stream stream_;
  std::optional<Stream> previous_;
};

}  // namespace berth

#endif  // BERTH_CURRENT_H_
