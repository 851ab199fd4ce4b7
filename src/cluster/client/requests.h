// What a client's front end hands to its network thread.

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

// Answers a request. It is called once.
template <typename T>
using Answer = absl::AnyInvocable<void(internal::Result<T>)>;

// Names a request that can be cancelled. It rises with the order of the calls.
using Ticket = uint64_t;

// A group on one device is a claim of one part.
struct AllocationOrder : PlacementClaim {
  std::vector<uint64_t> sizes = {};
  Spread spread = Spread::kOneDevice;
  uint64_t alignment = 0;
  AllocationKind kind = AllocationKind::kPooled;
  std::string label = {};
  Answer<std::vector<internal::View>> answer = nullptr;
};

// Host memory, or a buffer of this client's, held for a copy.
struct CopyEnd {
  explicit CopyEnd(const internal::View& view)
      : hold(view.block()), remote(RemoteBlock::Of(view)) {
    if (remote != nullptr) {
      start = remote->PositionOf(view);
    } else {
      data = reinterpret_cast<char*>(view.data());
    }
  }

  // 0 for this host.
  PeerId peer() const { return remote != nullptr ? remote->link().peer : 0; }
  Position at(uint64_t offset) const {
    return {start.buffer, start.offset + offset};
  }

  internal::Hold hold;
  // Null for host memory, which has `data` instead of `start`.
  const RemoteBlock* remote;
  Position start = {};
  char* data = nullptr;
};

// At least one end is remote.
struct CopyOrder {
  CopyEnd to;
  CopyEnd from;
  uint64_t bytes = 0;
  Priority priority = Priority::kNormal;
  internal::Instant deadline = internal::kNever;
  Answer<void> answer = nullptr;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_REQUESTS_H_
