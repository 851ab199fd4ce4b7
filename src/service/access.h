// Gives the implementation access to the private members of the public classes.

#ifndef BERTH_SERVICE_ACCESS_H_
#define BERTH_SERVICE_ACCESS_H_

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "berth/berth.h"
#include "berth/cluster/remote_ref.h"
#include "core/status_macros.h"
#include "service/runtime.h"

namespace berth::internal {

struct Access {
  static Service MakeService(std::shared_ptr<Runtime> runtime) {
    return Service(std::move(runtime));
  }
  // Null if `service` was moved from.
  static const std::shared_ptr<Runtime>& RuntimeOf(const Service& service) {
    return service.runtime_;
  }
  // The device must be valid.
  static Runtime& RuntimeOf(const Device& device) { return *device.runtime_; }
  static const std::shared_ptr<Runtime>& RuntimePtrOf(const Device& device) {
    return device.runtime_;
  }
  static absl::StatusOr<std::shared_ptr<DeviceHandle>> HandleOf(
      const Device& device) {
    BERTH_RETURN_IF_ERROR(device.status());
    if (RuntimeOf(device).forked()) return ForkedError();
    return RuntimeOf(device).devices()[device.index()];
  }

  static Stream MakeStream(std::shared_ptr<DeviceHandle> device,
                           std::shared_ptr<backend::Stream> stream) {
    return {std::move(device), std::move(stream)};
  }
  static const std::shared_ptr<DeviceHandle>& HandleOf(const Stream& stream) {
    return stream.device_;
  }
  static backend::Stream& BackendOf(const Stream& stream) {
    return *stream.stream_;
  }

  static const RegisteredBackend& EntryOf(const Accelerator& backend) {
    return *backend.entry_;
  }
  static const View& BytesOf(const AnyBuffer& buffer) { return buffer.view_; }
  template <typename T>
  static const View& BytesOf(const RemoteRef<T>& buffer) {
    return buffer.view_;
  }
  // Null if `future` has been consumed.
  static const StatePtr<void>& StateOf(const Future<void>& future) {
    return future.state_;
  }
  // Empties `future` without abandoning its request.
  template <typename T>
  static StatePtr<T> TakeState(Future<T>& future) {
    return std::move(future.state_);
  }
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ACCESS_H_
