#ifndef BERTH_ACTORS_SUPERVISOR_H_
#define BERTH_ACTORS_SUPERVISOR_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "actors/device_handle.h"
#include "actors/supervisor_handle.h"
#include "berth/log.h"

namespace berth::internal {

// The actor that monitors device health. It spreads a failure to all devices on
// the same GPU, detects stalls, times out the requests of an actor that is
// blocked in the driver, and notifies subscribers. It never waits for a device.
// Not thread-safe; has no thread or clock of its own.
class Supervisor {
 public:
  static constexpr std::chrono::milliseconds kTick{20};

  // `logger` must outlive this object.
  Supervisor(std::shared_ptr<SupervisorHandle> handle,
             std::vector<std::shared_ptr<DeviceHandle>> devices,
             std::shared_ptr<DeviceHandle> host, absl::Duration stall_timeout,
             TaskRunner& logger, std::function<bool()> is_waiting_for_disk)
      : handle_(std::move(handle)),
        devices_(std::move(devices)),
        host_(std::move(host)),
        stall_timeout_(stall_timeout),
        logger_(logger),
        is_waiting_for_disk_(std::move(is_waiting_for_disk)) {}

  void OnStart() {}

  void Handle(message::Wake /*message*/, Instant /*now*/) {}
  void Handle(message::Probe message, Instant now);
  void Handle(const message::Failed& message, Instant now);
  void Handle(message::StopBy message, Instant now);

  // Checks every device. Returns the time at which to call Advance again.
  Instant Advance(Instant now);

 private:
  struct Findings {
    // Some device has work in flight that is younger than the stall timeout.
    bool progressing = false;
    bool stalled = false;
    // Some device's actor has been too busy to read its mailbox for kTick.
    bool blocked = false;
  };

  Findings CheckDevices(Instant now);
  // When the oldest unfinished work on `device` began, including a peer's work.
  Instant WaitingSince(const DeviceHandle& device, Instant now) const;
  bool HasOnlyStalledWork(const Findings& found, Instant now);
  void AbandonAll();
  void NotifySubscribers() const;
  void MarkStalled(DeviceHandle& device, bool stalled);
  void PostLog(LogLevel level, std::string message);

  const std::shared_ptr<SupervisorHandle> handle_;
  const std::vector<std::shared_ptr<DeviceHandle>> devices_;
  const std::shared_ptr<DeviceHandle> host_;
  const absl::Duration stall_timeout_;
  TaskRunner& logger_;
  const std::function<bool()> is_waiting_for_disk_;
  // The shutdown's deadline. Unset until the service is shutting down.
  std::optional<Instant> stop_by_;
  // During shutdown: the number of requests on pools that are not stalled, and
  // when those requests last made progress.
  uint64_t unfinished_ = 0;
  Instant last_progress_ = {};
  bool abandoned_ = false;
  // `Findings::blocked`, as of the last Advance.
  bool was_blocked_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SUPERVISOR_H_
