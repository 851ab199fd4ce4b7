#ifndef BERTH_CLUSTER_NODE_SESSION_H_
#define BERTH_CLUSTER_NODE_SESSION_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "berth/device_ref.h"
#include "cluster/transport/network.h"
#include "cluster/transport/protocol.h"

namespace berth::cluster {

// What one client has on a node. Destroying it frees the client's buffers. Not
// thread-safe.
class Session {
 public:
  using Buffer = DeviceRef<char>;

  Session(PeerId peer, std::string name, int devices)
      : peer_(peer), name_(std::move(name)), counts_(devices) {}

  PeerId peer() const { return peer_; }
  const std::string& name() const { return name_; }
  size_t buffer_count() const { return buffers_.size(); }

  // Takes all of `buffers`, numbered from `first` on, or none.
  absl::Status Keep(Id first, std::span<const Buffer> buffers);
  // An unknown buffer is ignored.
  void Free(Id buffer);
  // An invalid handle unless those bytes are in a buffer of this client's.
  Buffer Find(Position position, uint64_t bytes) const;

  // Their allocation has been answered. Unknown devices are ignored.
  void Settle(std::span<const Booking> bookings);
  // For each device, with no load yet.
  const std::vector<Reading>& counts() const { return counts_; }

  // Counts host memory for a piece until Release, unless there is too much.
  absl::Status Hold(uint64_t bytes);
  void Release(uint64_t bytes) { held_bytes_ -= bytes; }

 private:
  const PeerId peer_;
  const std::string name_;
  absl::flat_hash_map<Id, Buffer> buffers_;
  std::vector<Reading> counts_;
  uint64_t held_bytes_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_SESSION_H_
