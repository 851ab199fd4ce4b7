// The calling thread's current device and stream, for code that launches its
// own kernels. Devices go by the driver's ordinals here, as in cudaSetDevice,
// and not by a service's indices. Any thread may call these, and each affects
// only that thread. They fail with the back end's or the device's status.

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

// The ordinal that the thread's launches go to; at first 0. On CUDA it follows
// cudaSetDevice, and creates no context.
absl::StatusOr<int> CurrentDevice(const Accelerator& backend);

// A negative ordinal does nothing, and one that the back end does not have is
// InvalidArgument. On CUDA it binds the GPU's primary context, creating it if
// need be, and keeps that until the process ends, as cudaSetDevice does.
absl::Status SetDevice(const Accelerator& backend, int ordinal);
// The same, and returns the ordinal that was current.
absl::StatusOr<int> ExchangeDevice(const Accelerator& backend, int ordinal);
// The same, but creates no context. Where the GPU has none, the ordinal counts
// as current and the thread is left with no context until SetDevice.
absl::StatusOr<int> MaybeExchangeDevice(const Accelerator& backend,
                                        int ordinal);

// The stream last set on this thread for the device's hardware, or else the
// default one. Berth's requests take no notice of it.
absl::StatusOr<Stream> CurrentStream(const Device& device);
// The thread keeps a handle until another is set, or it ends. The current
// device does not change.
void SetStream(const Stream& stream);
// The same, and returns the stream that was current.
absl::StatusOr<Stream> ExchangeStream(const Stream& stream);

// Sets the current device for a scope, on one thread. Afterwards the thread is
// exactly as it was. Given a Device or a Stream, it borrows the service's
// context, and keeps none for good.
class [[nodiscard]] DeviceGuard {
 public:
  DeviceGuard(const Accelerator& backend, int ordinal);
  explicit DeviceGuard(const Device& device);
  explicit DeviceGuard(const Stream& stream);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

  // If it is an error, nothing was changed.
  const absl::Status& status() const { return status_; }

 private:
  void Enter(const internal::Registered& backend, int ordinal);
  void Borrow(std::shared_ptr<internal::DeviceHandle> handle);

  absl::Status status_;
  std::shared_ptr<internal::DeviceHandle> bound_device_;
  // Null if there is nothing to undo.
  const internal::Registered* backend_ = nullptr;
  int previous_ordinal_ = 0;
  void* previous_binding_ = nullptr;
};

// Sets the current stream, and its device, for a scope, on one thread.
class [[nodiscard]] StreamGuard {
 public:
  explicit StreamGuard(const Stream& stream);
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard();

  // If it is an error, nothing was changed.
  const absl::Status& status() const { return device_.status(); }

 private:
  DeviceGuard device_;
  Stream stream_;
  std::optional<Stream> previous_;
};

}  // namespace berth

#endif  // BERTH_CURRENT_H_
