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

// One client's buffers on a node, which the destructor frees. Not thread-safe.
class Session {
 public:
  using Buffer = DeviceRef<char>;

  Session(PeerId peer, std::string name, int devices)
      : peer_(peer), name_(std::move(name)), counts_(devices) {}

  PeerId peer() const { return peer_; }
  const std::string& name() const { return name_; }
  size_t buffer_count() const { return buffers_.size(); }

  // Stores `buffers` under consecutive ids from `first`: all of them, or none.
  absl::Status Keep(Id first, std::span<const Buffer> buffers);
  // An unknown buffer is ignored.
  void Free(Id buffer);
  // Returns `bytes` of the buffer at `position`, or an invalid handle.
  Buffer Find(BufferPosition position, uint64_t bytes) const;

  // Adds the bytes of an answered Allocate to counts(). The next load report
  // then tells the client to stop deducting them. Ignores unknown devices.
  void CountBookings(std::span<const Booking> bookings);
  // By device, the bytes from CountBookings and Free. `load` is not filled in.
  const std::vector<ReportedLoad>& counts() const { return counts_; }

  // Adds `bytes` to the client's staging memory in use, until Release. Fails if
  // `bytes` exceeds kPieceBytes, or the client has too many bytes in flight.
  absl::Status Hold(uint64_t bytes);
  void Release(uint64_t bytes) { held_bytes_ -= bytes; }

 private:
  const PeerId peer_;
  const std::string name_;
  absl::flat_hash_map<Id, Buffer> buffers_;
  std::vector<ReportedLoad> counts_;
  uint64_t held_bytes_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_SESSION_H_
