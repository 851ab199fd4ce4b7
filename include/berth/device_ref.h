#ifndef BERTH_DEVICE_REF_H_
#define BERTH_DEVICE_REF_H_

#include "absl/status/status.h"
#include "berth/internal/handle.h"
#include "berth/stream_view.h"

namespace berth {

// A reference-counted handle on device memory; dropping the last handle frees
// the memory. data() is a device address that the application's own kernels can
// use. See internal::Handle for the members that all buffer handles share.
template <typename T>
class DeviceRef : public internal::Handle<DeviceRef, T> {
 public:
  static constexpr const char* kName = "DeviceRef";

  using internal::Handle<berth::DeviceRef, T>::Handle;

  // The index for Service::device(), or -1 if the handle is invalid.
  int device() const { return ViewOf(*this).device(); }

  // Prevents reuse of the memory until the work now queued on `stream` has
  // finished. Call it after launching a kernel that uses data(); the handle can
  // then be dropped at once. If the call fails, keep the handle until the
  // kernel has finished. It fails for another back end's stream or a capturing
  // stream, if too many recorded uses are pending, and after Shutdown. Pages
  // that are under a Residency also stay resident until the work has finished.
  absl::Status RecordUse(StreamView stream) const {
    return ViewOf(*this).RecordUse(stream);
  }
};

}  // namespace berth

#endif  // BERTH_DEVICE_REF_H_
