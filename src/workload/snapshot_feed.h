#ifndef BERTH_WORKLOAD_SNAPSHOT_FEED_H_
#define BERTH_WORKLOAD_SNAPSHOT_FEED_H_

#include <algorithm>
#include <deque>
#include <iterator>
#include <optional>
#include <vector>

#include "placement/ledger.h"
#include "placement/placer.h"
#include "workload/model_fleet.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Delivers the LoadSnapshots of model devices to a Placer after a virtual
// delay. next_poll() and next_delivery() are kEndOfTime if nothing is due.
class SnapshotFeed {
 public:
  // Without a `poll_period`, a device sends a snapshot at each change.
  // `devices` must outlive the feed.
  SnapshotFeed(const std::vector<ModelDevice>& devices, Nanos delay,
               std::optional<Nanos> poll_period)
      : devices_(devices), delay_(delay), poll_period_(poll_period) {}

  // Notes a change of load. With polling, only a poll after `now` reports it.
  void NoteChange(int device, Nanos now) {
    if (!poll_period_) return Send(device, now);
    changed_.Add(device);
    next_poll_ = CappedSum(now - now % *poll_period_, *poll_period_);
  }

  // The time at which the devices had the loads that are delivered by `now`.
  Nanos TimeOfLoads(Nanos now) const {
    const Nanos sent = std::max(now - delay_, Nanos());
    return poll_period_ ? sent - sent % *poll_period_ : sent;
  }

  Nanos next_poll() const { return next_poll_; }
  void Poll() {
    for (int device = 0; device < std::ssize(devices_); ++device) {
      if (changed_.contains(device)) Send(device, next_poll_);
    }
    changed_ = DeviceSet::None();
    next_poll_ = kEndOfTime;
  }

  Nanos next_delivery() const {
    return in_transit_.empty() ? kEndOfTime : in_transit_.front().due;
  }
  // Gives `placer` every snapshot that is due by `now`.
  void Deliver(Nanos now, internal::Placer& placer) {
    for (; next_delivery() <= now; in_transit_.pop_front()) {
      placer.Update(in_transit_.front().device, in_transit_.front().snapshot);
    }
  }

 private:
  struct PendingSnapshot {
    Nanos due;
    int device;
    internal::LoadSnapshot snapshot;
  };

  void Send(int device, Nanos now) {
    const Nanos due = CappedSum(now, delay_);
    if (due == kEndOfTime) return;
    in_transit_.push_back({due, device, devices_[device].Measure()});
  }

  const std::vector<ModelDevice>& devices_;
  const Nanos delay_;
  const std::optional<Nanos> poll_period_;
  // Polls that would find no change are skipped, so idle time costs nothing.
  Nanos next_poll_ = kEndOfTime;
  DeviceSet changed_ = DeviceSet::None();
  std::deque<PendingSnapshot> in_transit_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_SNAPSHOT_FEED_H_
