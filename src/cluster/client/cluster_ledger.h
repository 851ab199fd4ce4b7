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

// One client's picture of the cluster: each device's last reading, corrected by
// what this client has booked and freed there since. It is what Ledger is to a
// service, for nodes that come and go. Not thread-safe.
class ClusterLedger {
 public:
  struct Node {
    std::string name = {};
    // Its devices have these numbers.
    int first = 0;
    int end = 0;
    // Why it cannot be used, or OK.
    absl::Status absence = {};
  };

  // Makes `node`, which may be new, usable. Both lists have an entry for each
  // of its devices.
  void AddNode(int node, std::string name,
               std::span<const DeviceProperties> devices,
               std::span<const Reading> readings);
  void Unseat(int node, absl::Status why);

  // Returns whether the device has more room than it seemed to.
  bool Update(int device, const Reading& reading);
  void Book(int device, uint64_t bytes);
  void Credit(int device, uint64_t bytes);

  const std::vector<Node>& nodes() const { return nodes_; }
  int device_count() const { return static_cast<int>(loads_.size()); }
  // kFailed while the device's node is absent.
  const DeviceLoad& load(int device) const { return loads_[device]; }
  int node_of(int device) const { return accounts_[device].node; }
  // Devices cut from one GPU have one number.
  int gpu_of(int device) const { return accounts_[device].gpu; }

 private:
  struct Account {
    int node = 0;
    int gpu = 0;
    Reading last = {};
    // Ever, in this session.
    uint64_t booked_bytes = 0;
    uint64_t freed_bytes = 0;
  };

  void Recount(int device);

  std::vector<Node> nodes_;
  std::vector<Account> accounts_;
  // Apart from the accounts, because each placement reads them all.
  std::vector<DeviceLoad> loads_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_LEDGER_H_
