#ifndef BERTH_TRANSFER_DEPENDENCY_GRAPH_H_
#define BERTH_TRANSFER_DEPENDENCY_GRAPH_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/intrusive_list.h"
#include "transfer/conflict_index.h"
#include "transfer/op_node.h"

namespace berth::internal {

// Orders one device's ops wherever their bytes conflict, and nowhere else. A
// node is ready when each earlier node that it conflicts with has finished, or
// is already submitted to the same stream. Not thread-safe.
//
// A node's read and its write each wait only for the latest conflicting node,
// and search again when that wait ends. That node usually finishes last, so the
// second search usually finds nothing. Thus a node stores at most two edges,
// the graph needs no size limit, and a cancelled node can be removed at once.
class DependencyGraph {
 public:
  // Called when a node starts or stops waiting, directly or through other
  // nodes, for the application's streams. The listener must not call the graph.
  using BlockedListener = std::function<void(OpNode&, bool blocked)>;

  explicit DependencyGraph(BlockedListener listener)
      : listener_(std::move(listener)) {}

  // Returns a blank node, for the caller to fill in and pass to Add.
  OpNode& Create() {
    if (spare_.empty()) return AllocateNode();
    OpNode& node = *spare_.back();
    spare_.pop_back();
    node.Reset();
    node.batcher = node.source_batcher = nullptr;
    node.submitted = false;
    return node;
  }
  // Orders `node` after all earlier nodes. The caller presets `dependencies`
  // and `blocked_by` to count waits outside the graph. An urgent node makes its
  // predecessors urgent, and TakeReady returns any queued predecessor again.
  void Add(OpNode& node);
  // Ends one of the node's waits. The node becomes ready after the last.
  void ResolveDependency(OpNode& node) {
    if (--node.dependencies == 0) ready_.push_back(node);
  }
  // Increments (if `more`) or decrements the count of `node`'s waits that lead
  // to an application's stream, and propagates any change to its successors.
  void CountBlocked(OpNode& node, bool more);

  void MarkSubmitted(OpNode& node) {
    node.submitted = true;
    if (!node.successors.empty()) ReleaseSuccessorsInBatcher(node);
  }
  // Removes and recycles a node that has finished, or will never start.
  void Remove(OpNode& node);
  // Removes a running node's finished read or write, so nothing waits for it.
  void RemoveAccess(OpNode::Access& access);

  // The next node that became ready, or null.
  OpNode* TakeReady() {
    if (ready_.empty()) return nullptr;
    OpNode& node = static_cast<OpNode&>(ready_.front());
    ready_.pop_front();
    return &node;
  }

 private:
  OpNode& AllocateNode();
  // Sets `access.predecessor`, and returns it.
  OpNode* FindPredecessor(OpNode::Access& access);
  // Makes a new access wait for its predecessor, if it has one.
  void AddDependency(OpNode::Access& access);
  // Finds the next predecessor once `access` need not wait for its current one.
  void ReplacePredecessor(OpNode::Access& access);
  void ReleaseSuccessorsInBatcher(OpNode& node);
  void PromotePredecessors(OpNode::Access& access);

  const BlockedListener listener_;
  ConflictIndex index_;
  uint64_t last_serial_ = 0;
  IntrusiveList<Job> ready_;
  // All nodes, and the free list.
  std::vector<std::unique_ptr<OpNode>> nodes_;
  std::vector<OpNode*> spare_;
  // Scratch space for CountBlocked and PromotePredecessors.
  std::vector<OpNode*> nodes_to_visit_;
  std::vector<OpNode::Access*> accesses_to_visit_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_DEPENDENCY_GRAPH_H_
