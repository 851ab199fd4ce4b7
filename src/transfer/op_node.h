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

// An op, as its engine works on it.
struct OpNode : Job {
  // Its read or its write. It is in the `successors` of its predecessor.
  struct Access : ConflictIndex::Access, ListHook {
    OpNode* node = nullptr;
    // The one earlier node that it waits for now, or null if none is left.
    OpNode* predecessor = nullptr;
    // The pieces before this one wait for nothing.
    size_t next_piece = 0;
  };

  CopyOp* op = nullptr;
  DevicePart* part = nullptr;
  // Null unless it goes straight to the hardware.
  StreamBatcher* batcher = nullptr;
  // For OpKind::kBounce: the stream batcher that downloads the source.
  StreamBatcher* source_batcher = nullptr;
  // Whether it is counted as a user of its buffers: see `blocked_by`.
  bool uses_buffers = false;

  // The rest is DependencyGraph's.

  // All of it is in its stream batcher's stream.
  bool submitted = false;
  // What must happen before it may start.
  uint32_t dependencies = 0;
  // The reasons for which it waits, in the end, for the application's streams.
  uint32_t blocked_by = 0;
  // Its place in the graph's storage.
  size_t slot = 0;
  IntrusiveList<Access> successors;
  Access read;
  Access write;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_OP_NODE_H_
