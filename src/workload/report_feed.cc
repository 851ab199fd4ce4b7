#include "workload/report_feed.h"

#include <iterator>

namespace berth::workload {

void ReportFeed::NoteChange(int device, Nanos now) {
  if (!poll_period_) return Send(device, now);
  changed_.Add(device);
  next_poll_ = CappedSum(now - now % *poll_period_, *poll_period_);
}

void ReportFeed::Poll() {
  for (int device = 0; device < std::ssize(devices_); ++device) {
    if (changed_.contains(device)) Send(device, next_poll_);
  }
  changed_ = DeviceSet::None();
  next_poll_ = kEndOfTime;
}

void ReportFeed::Deliver(Nanos now, internal::Placer& placer) {
  for (; next_delivery() <= now; on_the_way_.pop_front()) {
    placer.Update(on_the_way_.front().device, on_the_way_.front().report);
  }
}

void ReportFeed::Send(int device, Nanos now) {
  const Nanos due = CappedSum(now, delay_);
  if (due == kEndOfTime) return;
  on_the_way_.push_back({due, device, devices_[device].Measure()});
}

}  // namespace berth::workload
