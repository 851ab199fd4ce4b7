#include "service/copy_request.h"

#include <vector>

#include "absl/status/statusor.h"

namespace berth::internal {

bool CopyRequest::MakeStreamWait(backend::Stream& stream,
                                 DeviceHandle& handle) {
  // The pass keeps the service, and so its streams, from going meanwhile.
  const AdmissionLimiter::Permit permit = handle.queries.Enter();
  if (!permit || service_ != handle.service()) return false;
  for (const DevicePart& part : parts) {
    const auto request = MakeRef<Request<std::vector<StreamView>>>(
        nullptr, AdmissionLimiter::Permit());
    devices_[part.device]->copy_address.Send(
        message::AwaitQueued{RefPtr<Transfer>(this), request});
    // On a stalled device the reply can come first.
    while (!request->WaitFor(absl::Milliseconds(1))) {
      if (ready()) return false;
    }
    const absl::StatusOr<std::vector<StreamView>> lanes = request->Take();
    if (!lanes.ok()) return false;
    for (const StreamView lane : *lanes) {
      if (!CanFollow(handle.processor(), lane) || !stream.Wait(lane).ok())
        return false;
    }
  }
  return true;
}

void CopyRequest::OnCancel() {
  for (const DevicePart& part : parts) {
    devices_[part.device]->copy_address.Send(
        message::CancelCopy{RefPtr<Transfer>(this)});
  }
}

}  // namespace berth::internal
