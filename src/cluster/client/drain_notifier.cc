#include "cluster/client/drain_notifier.h"

#include <chrono>

#include "core/user_code.h"

namespace berth::cluster {

void DrainNotifier::Stop() {
  stopped_ = true;
  thread_.Stop();
}

// A notice is repeated, because a buffer can be granted just as a drain begins,
// after the application has looked for buffers to move.
void DrainNotifier::OnReport(const ClusterLedger& ledger, int node,
                             std::span<const ReportedLoad> readings) {
  // A little under the second between the reports of an idle node.
  constexpr std::chrono::milliseconds kRepeatInterval(750);
  if (!callback_ || stopped_) return;
  const ClusterLedger::Node& source = ledger.nodes()[node];
  if (std::ssize(readings) != source.end - source.first) return;
  DrainNotice notice;
  bool is_new = false;
  bool holds_any = false;
  int device = source.first;
  for (const ReportedLoad& reading : readings) {
    if (reading.load.health == Health::kDraining) {
      notice.devices.push_back(device);
      is_new = is_new || ledger.load(device).health != Health::kDraining;
      holds_any = holds_any || reading.buffers != 0;
    }
    ++device;
  }
  if (!is_new && !holds_any) return;
  NodeNotices& notices = by_node_[node];
  const internal::Instant now = internal::Clock::now();
  if (!is_new &&
      (notices.unfinished != 0 || now < notices.last_sent + kRepeatInterval))
    return;
  notices.last_sent = now;
  ++notices.unfinished;
  notice.address = source.name;
  thread_.TryPost([this, &notices, notice = std::move(notice)] {
    if (!stopped_)
      internal::CallUserCode("on_drain", [&] { callback_(notice); });
    --notices.unfinished;
  });
}

}  // namespace berth::cluster
