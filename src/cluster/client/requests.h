// The requests that a caller's thread hands to a client's network thread.

#ifndef BERTH_CLUSTER_CLIENT_REQUESTS_H_
#define BERTH_CLUSTER_CLIENT_REQUESTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "berth/internal/future_state.h"
#include "berth/internal/view.h"
#include "cluster/client/cluster_matcher.h"
#include "cluster/client/remote_block.h"
#include "cluster/transport/protocol.h"
#include "core/block.h"
#include "core/clock.h"

namespace berth::cluster {

// A callback, called once, that completes a request's future.
template <typename T>
using Answer = absl::AnyInvocable<void(internal::Result<T>)>;

// Identifies a request, for cancellation. Later calls get higher tickets.
using Ticket = uint64_t;

// An allocation of one buffer for each of `sizes`. With Spread::kOneDevice,
// `parts` has a single entry, the sum of `sizes`.
struct RemoteAllocationRequest : PlacementClaim {
  std::vector<uint64_t> sizes = {};
  Spread spread = Spread::kOneDevice;
  uint64_t alignment = 0;
  AllocationKind kind = AllocationKind::kPooled;
  std::string label = {};
  // For a migration, the old buffer, which the migration keeps alive.
  const RemoteBlock* replaces = nullptr;
  Answer<std::vector<internal::View>> answer = nullptr;
};

// A copy's source or destination: host memory, or one of this client's remote
// buffers. Keeps the memory alive.
struct CopyEnd {
  explicit CopyEnd(const internal::View& view)
      : hold(view.block()), remote(RemoteBlock::Of(view)) {
    if (remote != nullptr) {
      start = remote->PositionOf(view);
    } else {
      data = reinterpret_cast<char*>(view.data());
    }
  }

  // The connection to the buffer's node, or 0 for host memory.
  PeerId peer() const { return remote != nullptr ? remote->session().peer : 0; }
  BufferPosition at(uint64_t offset) const {
    return {start.buffer, start.offset + offset};
  }

  internal::Hold hold;
  // Null for host memory, which has `data` instead of `start`.
  const RemoteBlock* remote;
  BufferPosition start = {};
  char* data = nullptr;
};

// A copy, of which at least one end is remote.
struct RemoteCopyRequest {
  CopyEnd to;
  CopyEnd from;
  uint64_t bytes = 0;
  Priority priority = Priority::kNormal;
  internal::Instant deadline = internal::kNever;
  Answer<void> answer = nullptr;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_REQUESTS_H_
