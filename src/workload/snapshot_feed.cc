#include "workload/snapshot_feed.h"

#include <iterator>

namespace berth::workload {

void SnapshotFeed::NoteChange(int device, Nanos now) {
  if (!poll_period_) return Send(device, now);
  changed_.Add(device);
  next_poll_ = CappedSum(now - now % *poll_period_, *poll_period_);
}

void SnapshotFeed::Poll() {
  for (int device = 0; device < std::ssize(devices_); ++device) {
    if (changed_.contains(device)) Send(device, next_poll_);
  }
  changed_ = DeviceSet::None();
  next_poll_ = kEndOfTime;
}

void SnapshotFeed::Deliver(Nanos now, internal::Placer& placer) {
  for (; next_delivery() <= now; in_transit_.pop_front()) {
    placer.Update(in_transit_.front().device, in_transit_.front().snapshot);
  }
}

void SnapshotFeed::Send(int device, Nanos now) {
  const Nanos due = CappedSum(now, delay_);
  if (due == kEndOfTime) return;
  in_transit_.push_back({due, device, devices_[device].Measure()});
}

}  // namespace berth::workload
