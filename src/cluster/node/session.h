#ifndef BERTH_CLUSTER_NODE_SESSION_H_
#define BERTH_CLUSTER_NODE_SESSION_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "berth/device_ref.h"
#include "cluster/node/largest_holders.h"
#include "cluster/transport/network.h"
#include "cluster/transport/protocol.h"

namespace berth::cluster {

// One client's buffers on a node, which the destructor frees. Not thread-safe.
class Session {
 public:
  using Buffer = DeviceRef<char>;

  // `address` is the client's end of the connection.
  Session(PeerId peer, ClientIdentity identity, const std::string& address,
          int devices);

  PeerId peer() const { return peer_; }
  const ClientIdentity& identity() const { return identity_; }
  // As Holder::client.
  const std::string& name() const { return name_; }
  size_t buffer_count() const { return buffers_.size(); }

  // Stores `buffers` under consecutive ids from `first`: all of them, or none.
  absl::Status Keep(Id first, std::span<const Buffer> buffers,
                    const std::string& tenant, const std::string& label);
  // An unknown buffer is ignored.
  void Free(Id buffer);
  // Returns `bytes` of the buffer at `position`, or an invalid handle.
  Buffer Find(BufferPosition position, uint64_t bytes) const;
  // Adds this client's rows, which are valid until its buffers change.
  void AddHolders(std::vector<HolderView>& rows) const;

  // Adds the bytes of an answered Allocate to counts(). The next load report
  // then tells the client to stop deducting them. Ignores unknown devices.
  void CountBookings(std::span<const Booking> bookings);
  // By device, all of a ReportedLoad but its `load`.
  const std::vector<ReportedLoad>& counts() const { return counts_; }

  // Adds `bytes` to the client's staging memory in use, until Release. Fails if
  // `bytes` exceeds kPieceBytes, or the client has too many bytes in flight.
  absl::Status Hold(uint64_t bytes);
  void Release(uint64_t bytes) { held_bytes_ -= bytes; }

 private:
  struct Total {
    uint64_t bytes = 0;
    uint64_t buffers = 0;
  };
  // By device, tenant and label.
  using Totals = std::map<std::tuple<int, std::string, std::string>, Total>;
  struct KeptBuffer {
    Buffer buffer;
    Totals::iterator total;
  };

  const PeerId peer_;
  const ClientIdentity identity_;
  const std::string name_;
  absl::flat_hash_map<Id, KeptBuffer> buffers_;
  Totals totals_;
  std::vector<ReportedLoad> counts_;
  uint64_t held_bytes_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_SESSION_H_
