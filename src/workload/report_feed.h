#ifndef BERTH_WORKLOAD_REPORT_FEED_H_
#define BERTH_WORKLOAD_REPORT_FEED_H_

#include <deque>
#include <optional>
#include <vector>

#include "placement/ledger.h"
#include "placement/placer.h"
#include "workload/model_fleet.h"
#include "workload/traces/trace.h"
#include "workload/virtual_time.h"

namespace berth::workload {

// Carries the reports of model devices to a placer, in virtual time. Where
// nothing is due, a time is kEndOfTime.
class ReportFeed {
 public:
  // With no `poll_period` a device reports each change. `devices` must outlive
  // the feed.
  ReportFeed(const std::vector<ModelDevice>& devices, Nanos delay,
             std::optional<Nanos> poll_period)
      : devices_(devices), delay_(delay), poll_period_(poll_period) {}

  // A poll at the same instant does not see the change.
  void NoteChange(int device, Nanos now);

  Nanos next_poll() const { return next_poll_; }
  void Poll();

  Nanos next_delivery() const {
    return on_the_way_.empty() ? kEndOfTime : on_the_way_.front().due;
  }
  // All that are due by `now`.
  void Deliver(Nanos now, internal::Placer& placer);

 private:
  struct PendingSnapshot {
    Nanos due;
    int device;
    internal::LoadSnapshot report;
  };

  void Send(int device, Nanos now);

  const std::vector<ModelDevice>& devices_;
  const Nanos delay_;
  const std::optional<Nanos> poll_period_;
  // Polls that would find no change are skipped, so idle time costs nothing.
  Nanos next_poll_ = kEndOfTime;
  DeviceSet changed_ = DeviceSet::None();
  std::deque<PendingSnapshot> on_the_way_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_FEED_H_
