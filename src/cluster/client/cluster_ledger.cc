#include "cluster/client/cluster_ledger.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/size.h"

namespace berth::cluster {
namespace {

// Whether two devices are on one physical GPU. Two cpu devices never are.
bool ShareAGpu(const DeviceProperties& a, const DeviceProperties& b) {
  return !a.capabilities.host_addressable && a.backend == b.backend &&
         a.ordinal == b.ordinal;
}

}  // namespace

void ClusterLedger::AddNode(int node, std::string name,
                            std::span<const DeviceProperties> devices,
                            std::span<const ReportedLoad> readings) {
  if (node >= std::ssize(nodes_)) {
    nodes_.resize(node + 1, {.absence = absl::UnavailableError("not seen")});
  }
  Node& added = nodes_[node];
  const int count = static_cast<int>(devices.size());
  if (added.end - added.first != count) {
    added.first = device_count();
    added.end = added.first + count;
    accounts_.resize(added.end);
    loads_.resize(added.end);
  }
  added.name = std::move(name);
  added.absence = absl::OkStatus();
  for (int i = 0; i < count; ++i) {
    int twin = 0;
    while (twin < i && !ShareAGpu(devices[twin], devices[i])) ++twin;
    accounts_[added.first + i] = {node, added.first + twin, readings[i]};
    Recount(added.first + i);
  }
}

void ClusterLedger::MarkLost(int node, absl::Status why) {
  Node& absent = nodes_[node];
  absent.absence = std::move(why);
  for (int device = absent.first; device < absent.end; ++device) {
    loads_[device].health = Health::kFailed;
  }
}

bool ClusterLedger::Update(int device, const ReportedLoad& reading) {
  const DeviceLoad before = loads_[device];
  accounts_[device].last = reading;
  Recount(device);
  return loads_[device].free_bytes > before.free_bytes ||
         loads_[device].health != before.health;
}

void ClusterLedger::Book(int device, uint64_t bytes) {
  accounts_[device].booked_bytes += bytes;
  Recount(device);
}

void ClusterLedger::Credit(int device, uint64_t bytes) {
  accounts_[device].freed_bytes += bytes;
  Recount(device);
}

void ClusterLedger::Recount(int device) {
  const Account& account = accounts_[device];
  const ReportedLoad& last = account.last;
  DeviceLoad& load = loads_[device];
  load = last.load;
  load.free_bytes =
      std::min(load.total_bytes,
               internal::SaturatingSub(
                   load.free_bytes + (account.freed_bytes - last.freed_bytes),
                   account.booked_bytes - last.booked_bytes));
}

}  // namespace berth::cluster
