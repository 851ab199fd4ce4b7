#ifndef BERTH_CLUSTER_CLIENT_HOST_CONFLICTS_H_
#define BERTH_CLUSTER_CLIENT_HOST_CONFLICTS_H_

#include <map>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "cluster/client/requests.h"
#include "core/extent.h"
#include "transfer/conflict_index.h"

namespace berth::cluster {

// Says which of a client's copies must wait for an earlier copy: the two share
// host bytes, and at least one writes. No node can order these copies, since
// none sees the client's addresses. Not thread-safe.
//
// A copy waits only for the latest earlier conflict, and searches again when
// that one is removed. So each copy stores one dependency, at any queue depth.
class HostConflicts {
 public:
  // Records a copy's access to host `bytes`. Each call needs a higher `ticket`.
  void Add(Ticket ticket, internal::Side side, internal::Extent bytes);
  // Call this once a copy will not touch its host bytes again. Returns the
  // copies that it unblocks. An unknown ticket is ignored.
  std::vector<Ticket> Remove(Ticket ticket);

  bool IsBlocked(Ticket ticket) const;

 private:
  struct Access : internal::ConflictIndex::Access {
    Ticket ticket = 0;
    // The earlier copy that this one waits for, or 0.
    Ticket blocker = 0;
  };

  // Sets `access.blocker`, and returns whether there is one.
  bool FindBlocker(Access& access);

  internal::ConflictIndex index_;
  std::map<Ticket, Access> accesses_;
  // Pairs of a blocker and a copy that waits for it.
  absl::btree_set<std::pair<Ticket, Ticket>> waits_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_HOST_CONFLICTS_H_
