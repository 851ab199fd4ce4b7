#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_LEDGER_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_LEDGER_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "berth/properties.h"
#include "berth/stats.h"
#include "cluster/transport/protocol.h"

namespace berth::cluster {

// One client's estimate of every device's load: the last report, corrected by
// the bytes that this client has since requested (Book) and freed (Credit).
// Like a service's Ledger, but nodes can come and go. Not thread-safe.
class ClusterLedger {
 public:
  struct Node {
    std::string name = {};
    // The client numbers the node's devices [first, end).
    int first = 0;
    int end = 0;
    // Why the node cannot be used, or OK.
    absl::Status absence = {};
  };

  // Marks a new or reconnected node as usable. `devices` and `readings` have an
  // entry for each of its devices.
  void AddNode(int node, std::string name,
               std::span<const DeviceProperties> devices,
               std::span<const ReportedLoad> readings);
  void MarkLost(int node, absl::Status why);

  // Returns whether the estimate of free memory rose, or the health changed.
  bool Update(int device, const ReportedLoad& reading);
  void Book(int device, uint64_t bytes);
  void Credit(int device, uint64_t bytes);

  const std::vector<Node>& nodes() const { return nodes_; }
  int device_count() const { return static_cast<int>(loads_.size()); }
  // The estimated load. Its health is kFailed while the node is disconnected.
  const DeviceLoad& load(int device) const { return loads_[device]; }
  int node_of(int device) const { return accounts_[device].node; }
  // An id that is the same for devices on one physical GPU.
  int gpu_of(int device) const { return accounts_[device].gpu; }

 private:
  struct Account {
    int node = 0;
    int gpu = 0;
    ReportedLoad last = {};
    // Running totals for the current session.
    uint64_t booked_bytes = 0;
    uint64_t freed_bytes = 0;
  };

  void Recount(int device);

  std::vector<Node> nodes_;
  std::vector<Account> accounts_;
  // Apart from `accounts_` for cache locality: each placement scans every load.
  std::vector<DeviceLoad> loads_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_LEDGER_H_
