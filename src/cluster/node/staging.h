#ifndef BERTH_CLUSTER_NODE_STAGING_H_
#define BERTH_CLUSTER_NODE_STAGING_H_

#include <algorithm>
#include <cstdint>

#include "berth/host_buf.h"
#include "berth/service.h"
#include "cluster/transport/protocol.h"

namespace berth::cluster {

// Host buffers for the pieces of a node's copies. For the network thread only.
class PieceStaging {
 public:
  // A buffer for one piece. Call Wipe when the copy has ended, on any thread,
  // and then Release on the network thread.
  struct Buffer {
    // The pinned pool is shared with the node's own application, and does not
    // know which client or tenant a piece was for.
    void Wipe() const { std::ranges::fill(bytes, 0); }

    HostBuf<char> bytes;
    uint64_t pinned_bytes = 0;
  };

  explicit PieceStaging(const Service& service) : service_(service) {}

  // Pinned if that is available at once, which saves a memcpy, and else
  // pageable. Waiting for pinned memory would reorder the pieces.
  Buffer Take(const DeviceRef<char>& piece) {
    if (!piece.empty() && pinned_bytes_ + piece.size() <= kMostPinnedBytes) {
      auto pinned = service_.AllocatePinned<char>(
          piece.size(), {.near_device = piece.device()});
      if (pinned.ready()) {
        if (const auto buffer = pinned.Get(); buffer.ok()) {
          pinned_bytes_ += piece.size();
          return {*buffer, piece.size()};
        }
      }
    }
    return {HostBuf<char>(piece.size())};
  }
  void Release(uint64_t pinned_bytes) { pinned_bytes_ -= pinned_bytes; }

 private:
  // The pool keeps what it has once pinned, so a burst of many clients must not
  // grow it. One network thread cannot keep more than this busy.
  static constexpr uint64_t kMostPinnedBytes = 16 * kPieceBytes;

  const Service& service_;
  uint64_t pinned_bytes_ = 0;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_NODE_STAGING_H_
