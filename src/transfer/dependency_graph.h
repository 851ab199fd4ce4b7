#ifndef BERTH_TRANSFER_DEPENDENCY_GRAPH_H_
#define BERTH_TRANSFER_DEPENDENCY_GRAPH_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/intrusive_list.h"
#include "transfer/conflict_index.h"
#include "transfer/op_node.h"

namespace berth::internal {

// Keeps one device's nodes in order wherever their bytes conflict, and nowhere
// else. A node is ready when each earlier node that it conflicts with has
// finished, or is already in the stream that it will use. Not thread-safe.
//
// A node's read and its write each wait for one earlier node, the latest that
// conflicts, and search again when that is out of the way. The latest mostly
// ends last, so the second search mostly finds nothing. Thus a node stores two
// dependencies at most, the graph needs no limit of its own, and a cancelled
// node can leave at once.
class DependencyGraph {
 public:
  // Called when a node starts or stops waiting, directly or through others, for
  // the application's streams. It must not call the graph.
  using BlockedListener = std::function<void(OpNode&, bool blocked)>;

  explicit DependencyGraph(BlockedListener listener)
      : listener_(std::move(listener)) {}

  // A node to fill in, and then to Add.
  OpNode& Create();
  // Places `node` after all that were added before. Its `dependencies` and
  // `blocked_by` count what else it waits for. If it is urgent, the nodes that
  // it must follow become so, and those that were ready are taken again.
  void Add(OpNode& node);
  // One of those other things has happened.
  void ResolveDependency(OpNode& node) {
    if (--node.dependencies == 0) ready_.push_back(node);
  }
  // Counts one more, or one less, reason for which the application's streams
  // hold up `node`, and so its successors.
  void CountBlocked(OpNode& node, bool more);

  void MarkSubmitted(OpNode& node) {
    node.submitted = true;
    if (!node.successors.empty()) ReleaseSuccessorsInBatcher(node);
  }
  // `node` has finished, or will never start. It is recycled.
  void Remove(OpNode& node);

  // The next node that became ready, or null.
  OpNode* TakeReady() {
    if (ready_.empty()) return nullptr;
    OpNode& node = static_cast<OpNode&>(ready_.front());
    ready_.pop_front();
    return &node;
  }

 private:
  // Sets `access.predecessor`, and returns it.
  OpNode* FindPredecessor(OpNode::Access& access);
  // For a new access.
  void AddDependency(OpNode::Access& access);
  // For an access whose predecessor is out of its way.
  void ReplacePredecessor(OpNode::Access& access);
  void ReleaseSuccessorsInBatcher(OpNode& node);
  void PromotePredecessors(OpNode::Access& access);

  const BlockedListener listener_;
  ConflictIndex index_;
  uint64_t last_serial_ = 0;
  IntrusiveList<Job> ready_;
  // Every node, and those of them that are not in use.
  std::vector<std::unique_ptr<OpNode>> nodes_;
  std::vector<OpNode*> spare_;
  // The work lists of CountBlocked and PromotePredecessors, kept for their
  // capacity.
  std::vector<OpNode*> nodes_to_visit_;
  std::vector<OpNode::Access*> accesses_to_visit_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_DEPENDENCY_GRAPH_H_
