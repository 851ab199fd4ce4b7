#ifndef BERTH_CLUSTER_NODE_DRAIN_CONTROL_H_
#define BERTH_CLUSTER_NODE_DRAIN_CONTROL_H_

#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/internal/fork_detector.h"
#include "berth/service.h"
#include "berth/when_all.h"
#include "cluster/node/session.h"

namespace berth::cluster {

// Drains and resumes a node's devices, for operators and before a stop.
// Thread-safe.
class DrainControl {
 public:
  using Log = std::function<void(std::string)>;

  // `service` must outlive this object.
  DrainControl(const Service& service, Log log)
      : service_(service), log_(std::move(log)) {}

  // `device` may be wire::kAllDevices. Both log the request, and give
  // PermissionDenied unless `session` is an operator's.
  absl::StatusOr<JoinedList<void>> Drain(const Session& session, int device,
                                         absl::Duration timeout);
  absl::Status Resume(const Session& session, int device);

  // Drains every device, and refuses every later Resume.
  JoinedList<void> DrainToStop(absl::Duration timeout);

 private:
  absl::Status Authorize(const Session& session, int device,
                         const char* verb) const;
  std::vector<int> DevicesNamedBy(int device) const;
  JoinedList<void> DrainDevices(int device, absl::Duration timeout) const;

  const Service& service_;
  const Log log_;
  const internal::ForkDetector fork_;
  // Held during a Resume, so that none undoes DrainToStop.
  std::mutex mutex_;
  bool is_stopping_ = false;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_DRAIN_CONTROL_H_
