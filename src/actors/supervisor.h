#ifndef BERTH_ACTORS_SUPERVISOR_H_
#define BERTH_ACTORS_SUPERVISOR_H_

#include <chrono>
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

// The behaviour of the actor that watches the devices' actors. It spreads a
// failure to all that share the hardware, marks stalls, keeps deadlines for an
// actor that the driver has blocked, and tells subscribers. It never waits for
// a device or its actor. Not thread-safe; it has no thread or clock of its own.
class Supervisor {
 public:
  static constexpr std::chrono::milliseconds kTick{20};

  // `logger` must outlive it.
  Supervisor(std::shared_ptr<SupervisorHandle> actor_handle,
             std::vector<std::shared_ptr<DeviceHandle>> devices,
             std::shared_ptr<DeviceHandle> host, absl::Duration stall_timeout,
             TaskRunner& logger)
      : handle_(std::move(actor_handle)),
        devices_(std::move(devices)),
        host_(std::move(host)),
        stall_timeout_(stall_timeout),
        logger_(logger) {}

  void OnStart() {}

  void Handle(message::Wake /*message*/, Instant /*now*/) {}
  void Handle(message::Probe message, Instant now);
  void Handle(const message::Failed& message, Instant now);
  void Handle(message::StopBy message, Instant now);

  // Looks at every device, and returns when it should next be called, if no
  // message comes first.
  Instant Advance(Instant now);

 private:
  // What one look found on any device.
  struct Findings {
    // Work that waits for the hardware, and has not for too long.
    bool moving = false;
    bool stalled = false;
    // An actor that is not reading its mailbox.
    bool blocked = false;
  };

  Findings Look(Instant now);
  // Since when anyone has waited for the device or its hardware.
  Instant WaitingSince(const DeviceHandle& device, Instant now) const;
  bool HasOnlyStalledWork(const Findings& found, Instant now);
  void AbandonAll();
  void TellSubscribers() const;
  void MarkStalled(DeviceHandle& device, bool stalled);
  void Note(LogLevel level, std::string message);

  const std::shared_ptr<SupervisorHandle> handle_;
  const std::vector<std::shared_ptr<DeviceHandle>> devices_;
  const std::shared_ptr<DeviceHandle> host_;
  const absl::Duration stall_timeout_;
  TaskRunner& logger_;
  // Set once the service is shutting down.
  std::optional<Instant> stop_by_;
  // From then on: the requests of the pools that are not stalled, and when they
  // last showed life.
  uint64_t unfinished_ = 0;
  Instant last_progress_ = {};
  bool abandoned_ = false;
  // As of the last look.
  bool was_blocked_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SUPERVISOR_H_
