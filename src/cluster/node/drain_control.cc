#include "cluster/node/drain_control.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cluster/transport/protocol.h"
#include "core/printable.h"
#include "core/status_macros.h"

namespace berth::cluster {

absl::StatusOr<JoinedList<void>> DrainControl::Drain(const Session& session,
                                                     int device,
                                                     absl::Duration timeout) {
  BERTH_RETURN_IF_ERROR(Authorize(session, device, "drain"));
  return DrainDevices(device, timeout);
}

absl::Status DrainControl::Resume(const Session& session, int device) {
  BERTH_RETURN_IF_ERROR(Authorize(session, device, "resume"));
  const std::lock_guard lock(mutex_);
  if (is_stopping_) {
    return absl::FailedPreconditionError(
        "the node is stopping, and cannot be resumed");
  }
  absl::Status status;
  for (const int one : DevicesNamedBy(device))
    status.Update(service_.Resume(one));
  return status;
}

JoinedList<void> DrainControl::DrainToStop(absl::Duration timeout) {
  // In a forked child the lock may be held for good, and no drain can start.
  if (!fork_.forked()) {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  return DrainDevices(wire::kAllDevices, timeout);
}

absl::Status DrainControl::Authorize(const Session& session, int device,
                                     const char* verb) const {
  const bool allowed = session.identity().is_operator();
  log_(absl::StrFormat(
      "client %s %s %s %s", session.name(),
      allowed ? "asked to" : "is no operator, and may not", verb,
      device == wire::kAllDevices ? "the node"
                                  : absl::StrCat("device ", device)));
  if (allowed) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrFormat(
      "only an operator may %s, and %s has a client's certificate", verb,
      internal::QuoteName(session.identity().name)));
}

std::vector<int> DrainControl::DevicesNamedBy(int device) const {
  if (device != wire::kAllDevices) return {device};
  std::vector<int> devices(service_.device_count());
  std::iota(devices.begin(), devices.end(), 0);
  return devices;
}

JoinedList<void> DrainControl::DrainDevices(int device,
                                            absl::Duration timeout) const {
  std::vector<Future<void>> drains;
  for (const int one : DevicesNamedBy(device))
    drains.push_back(service_.Drain(one, timeout));
  return WhenAll(std::move(drains));
}

}  // namespace berth::cluster
