#ifndef BERTH_CLUSTER_CLIENT_DRAIN_NOTIFIER_H_
#define BERTH_CLUSTER_CLIENT_DRAIN_NOTIFIER_H_

#include <atomic>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "berth/cluster.h"
#include "cluster/client/cluster_ledger.h"
#include "cluster/transport/protocol.h"
#include "core/clock.h"
#include "core/worker_pool.h"

namespace berth::cluster {

// Calls ClusterOptions::on_drain. OnReport is for the network thread only.
class DrainNotifier {
 public:
  using Callback = std::function<void(const DrainNotice&)>;

  explicit DrainNotifier(Callback callback) : callback_(std::move(callback)) {}

  // Starts the callback's thread, or returns false.
  bool Prepare() { return !callback_ || thread_.Prepare(); }
  bool OwnsThisThread() const { return thread_.OwnsThisThread(); }
  // Waits for a running callback, and skips the rest.
  void Stop();

  // Takes a report from `node` that `ledger` has not yet been given.
  void OnReport(const ClusterLedger& ledger, int node,
                std::span<const ReportedLoad> readings);

 private:
  struct NodeNotices {
    internal::Instant last_sent;
    // Those that the callback has yet to finish.
    std::atomic<int> unfinished = 0;
  };

  const Callback callback_;
  std::atomic<bool> stopped_ = false;
  std::map<int, NodeNotices> by_node_;
  internal::WorkerPool thread_{"berth-on-drain", 1};
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_DRAIN_NOTIFIER_H_
