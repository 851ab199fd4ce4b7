#include "actors/supervisor.h"

#include <algorithm>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/errors.h"
#include "core/log.h"

namespace berth::internal {

void Supervisor::Handle(message::Probe message, Instant /*now*/) {
  handle_->NoteProbed();
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    if (!device->health.failed()) device->inbox.Send(message);
  }
}

// A fault on one GPU can also break other GPUs, so every device is probed.
void Supervisor::Handle(const message::Failed& message, Instant now) {
  const DeviceHandle& failed = *devices_[message.device];
  PostLog(LogLevel::kError,
          absl::StrCat(failed.health.failure().message(),
                       "; only a new process can use its hardware"));
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    if (device.get() != &failed &&
        device->info.processor == failed.info.processor)
      device->inbox.Send(message);
  }
  Handle(message::Probe{}, now);
}

void Supervisor::Handle(message::StopBy message, Instant /*now*/) {
  stop_by_ = std::min(stop_by_.value_or(kNever), message.deadline);
}

Instant Supervisor::Advance(Instant now) {
  const bool was_active = handle_->TakeActivity();
  const Findings found = CheckDevices(now);
  // Time out requests while an actor is blocked in the driver, and once more
  // afterwards, as it can block again before reading the queued requests.
  if (std::exchange(was_blocked_, found.blocked) || found.blocked ||
      found.stalled)
    handle_->deadlines.Expire(now);
  if (stop_by_ && (now >= *stop_by_ || HasOnlyStalledWork(found, now)))
    AbandonAll();
  NotifySubscribers();

  const Instant alarm = abandoned_ ? kNever : stop_by_.value_or(kNever);
  if (!was_active && !found.progressing && !found.stalled &&
      handle_->TrySleep())
    return alarm;
  return std::min(alarm, now + kTick);
}

Supervisor::Findings Supervisor::CheckDevices(Instant now) {
  Findings found;
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    const Instant busy_since = device->telemetry.heartbeat.busy_since;
    const Instant since = std::min(busy_since, WaitingSince(*device, now));
    const bool stalled = since != kNever && Later(since, stall_timeout_) <= now;
    found.progressing |= since != kNever && !stalled;
    found.stalled |= stalled;
    found.blocked |= busy_since <= now - kTick / 4;
    if (stalled != device->health.stalled()) MarkStalled(*device, stalled);
  }
  return found;
}

Instant Supervisor::WaitingSince(const DeviceHandle& device,
                                 Instant now) const {
  Instant since = device.telemetry.heartbeat.waiting_since;
  for (const std::shared_ptr<DeviceHandle>& other : devices_) {
    // Read `busy_since` first, as the actor writes it after `peer_waits`.
    const Instant busy_since = other->telemetry.heartbeat.busy_since;
    const Instant waiting =
        other->telemetry.heartbeat.peer_waits.On(*device.info.processor);
    if (waiting == kNever) continue;
    // An actor blocked in the driver leaves `peer_waits` stale, so count its
    // wait only if that had already reached the stall timeout when it blocked.
    if (busy_since > now - kTick ||
        Later(waiting, stall_timeout_) <= busy_since + kTick) {
      since = std::min(since, waiting);
    }
  }
  return since;
}

// Whether shutdown should stop waiting. A healthy device's requests may depend
// on a stalled device or just a slow stream, so they get `stall_timeout_` more.
bool Supervisor::HasOnlyStalledWork(const Findings& found, Instant now) {
  uint64_t unfinished = host_->State().load.queue_depth;
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    if (!device->health.stalled())
      unfinished += device->State().load.queue_depth;
  }
  // A slow disk is not a stall, and giving up would lose a checkpoint save.
  const bool progressing = found.progressing || is_waiting_for_disk_();
  if (std::exchange(unfinished_, unfinished) != unfinished || progressing)
    last_progress_ = now;
  // With nothing queued, one tick lets a save go from its copy to its sync.
  const absl::Duration delay =
      unfinished == 0 ? absl::FromChrono(kTick) : stall_timeout_;
  return found.stalled && Later(last_progress_, delay) <= now;
}

void Supervisor::MarkStalled(DeviceHandle& device, bool stalled) {
  std::string text =
      stalled ? absl::StrFormat("%s is stalled: its work has not moved for %s",
                                device.info.name,
                                absl::FormatDuration(stall_timeout_))
              : absl::StrCat(device.info.name, " is no longer stalled");
  device.health.SetStalled(stalled ? Unavailable(Reason::kStalled, text)
                                   : absl::OkStatus());
  device.NoteHealthChanged();
  PostLog(stalled ? LogLevel::kWarning : LogLevel::kInfo, std::move(text));
}

void Supervisor::PostLog(LogLevel level, std::string message) {
  logger_.Post([level, message = std::move(message)] { Log(level, message); });
}

void Supervisor::AbandonAll() {
  if (std::exchange(abandoned_, true)) return;
  for (const std::shared_ptr<DeviceHandle>& device : devices_)
    device->inbox.Send(message::Abandon{});
  host_->inbox.Send(message::Abandon{});
  handle_->abandoned = true;
}

void Supervisor::NotifySubscribers() const {
  std::vector<DeviceState> states;
  for (const std::weak_ptr<Subscriber>& weak : handle_->subscribers.All()) {
    const std::shared_ptr<Subscriber> subscriber = weak.lock();
    if (subscriber == nullptr) continue;
    if (states.empty()) states = StatesOf(devices_);
    subscriber->Offer(states);
  }
}

}  // namespace berth::internal
