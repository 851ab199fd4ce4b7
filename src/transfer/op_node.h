#ifndef BERTH_TRANSFER_OP_NODE_H_
#define BERTH_TRANSFER_OP_NODE_H_

#include <cstddef>
#include <cstdint>

#include "core/intrusive_list.h"
#include "transfer/conflict_index.h"
#include "transfer/job.h"
#include "transfer/transfer.h"

namespace berth::internal {

class StreamBatcher;

// A CopyOp's state in its engine: a node of the DependencyGraph.
struct OpNode : Job {
  // The node's read or write, linked into `predecessor->successors`.
  struct Access : ConflictIndex::Access, ListHook {
    OpNode* node = nullptr;
    // The earlier node that this access now waits for, or null if none is left.
    OpNode* predecessor = nullptr;
    // The pieces before this index have no conflicts left to wait for.
    size_t next_piece = 0;
  };

  CopyOp* op = nullptr;
  DevicePart* part = nullptr;
  // The stream for a direct op. Null if the op is staged or copies nothing.
  StreamBatcher* batcher = nullptr;
  // For OpKind::kBounce: the stream batcher that downloads the source.
  StreamBatcher* source_batcher = nullptr;
  // Set while an application's stream blocks the node. The node then counts as
  // a handle to its buffers, so that no allocation waits for them to be freed.
  bool counts_as_user = false;

  // The fields below belong to DependencyGraph.

  // Whether all the node's pieces have been submitted to `batcher`'s stream.
  bool submitted = false;
  // The number of waits that must end before the node may start.
  uint32_t dependencies = 0;
  // How many of the node's waits lead, even indirectly, to application streams.
  uint32_t blocked_by = 0;
  // The index in DependencyGraph::nodes_.
  size_t slot = 0;
  IntrusiveList<Access> successors;
  Access read;
  Access write;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_OP_NODE_H_
