#include "transfer/dependency_graph.h"

namespace berth::internal {
namespace {

OpNode& NodeOf(ConflictIndex::Access& access) {
  return *static_cast<OpNode::Access&>(access).node;
}

// Whether stream order alone guarantees that `later` runs after `earlier`.
bool StreamOrders(const OpNode& earlier, const OpNode& later) {
  return earlier.submitted && earlier.batcher == later.batcher;
}

bool IsBlocked(const OpNode* predecessor) {
  return predecessor != nullptr && predecessor->blocked_by != 0;
}

}  // namespace

OpNode& DependencyGraph::AllocateNode() {
  OpNode& node = *nodes_.emplace_back(std::make_unique<OpNode>());
  node.read.node = node.write.node = &node;
  node.slot = nodes_.size() - 1;
  return node;
}

OpNode* DependencyGraph::FindPredecessor(OpNode::Access& access) {
  ConflictIndex::Access* const found = index_.FindEarlier(
      access, access.next_piece, [&](ConflictIndex::Access& earlier) {
        return StreamOrders(NodeOf(earlier), *access.node);
      });
  access.predecessor = found == nullptr ? nullptr : &NodeOf(*found);
  if (found == nullptr) return nullptr;
  access.predecessor->successors.push_back(access);
  if (access.node->urgent && !access.predecessor->urgent)
    PromotePredecessors(access);
  return access.predecessor;
}

void DependencyGraph::AddDependency(OpNode::Access& access) {
  access.next_piece = 0;
  const OpNode* const predecessor = FindPredecessor(access);
  if (predecessor != nullptr) ++access.node->dependencies;
  if (IsBlocked(predecessor)) ++access.node->blocked_by;
}

void DependencyGraph::Add(OpNode& node) {
  const CopyOp& op = *node.op;
  const uint64_t serial = ++last_serial_;
  node.read.Set(Side::kRead, op.footprint.read, op.pieces, serial);
  node.write.Set(Side::kWritten, op.footprint.written, op.pieces, serial);
  node.read.predecessor = node.write.predecessor = nullptr;
  if (index_.MayConflict(node.read)) AddDependency(node.read);
  if (index_.MayConflict(node.write)) AddDependency(node.write);
  index_.Add(node.read);
  index_.Add(node.write);
  if (node.blocked_by != 0) listener_(node, true);
  if (node.dependencies == 0) ready_.push_back(node);
}

void DependencyGraph::CountBlocked(OpNode& node, bool more) {
  nodes_to_visit_ = {&node};
  while (!nodes_to_visit_.empty()) {
    OpNode& next = *nodes_to_visit_.back();
    nodes_to_visit_.pop_back();
    if ((more ? next.blocked_by++ : --next.blocked_by) != 0) continue;
    listener_(next, more);
    for (const OpNode::Access& successor : next.successors)
      nodes_to_visit_.push_back(successor.node);
  }
}

void DependencyGraph::Remove(OpNode& node) {
  node.unlink();
  index_.Remove(node.read);
  index_.Remove(node.write);
  if (node.dependencies != 0) {
    node.read.unlink();
    node.write.unlink();
  }
  while (!node.successors.empty()) ReplacePredecessor(node.successors.front());
  // Caps the memory that stays cached after a burst of requests.
  constexpr size_t kMostSpareNodes = 8192;
  if (spare_.size() < kMostSpareNodes) return spare_.push_back(&node);
  nodes_.back()->slot = node.slot;
  nodes_.back().swap(nodes_[node.slot]);
  nodes_.pop_back();
}

void DependencyGraph::RemoveAccess(OpNode::Access& access) {
  index_.Remove(access);
  access.Set(Side::kRead, Extent(), {}, /*serial=*/0);
  // Redo every successor's search: some may conflict with the remaining access.
  IntrusiveList<OpNode::Access> waiting;
  waiting.swap(access.node->successors);
  while (!waiting.empty()) ReplacePredecessor(waiting.front());
}

// Updates the successors' blocked counts only if the old and new predecessors
// differ in being blocked. Otherwise cancelling a chain would take O(N^2).
void DependencyGraph::ReplacePredecessor(OpNode::Access& access) {
  const bool was_blocked = IsBlocked(access.predecessor);
  access.unlink();
  const OpNode* const predecessor = FindPredecessor(access);
  if (IsBlocked(predecessor) != was_blocked)
    CountBlocked(*access.node, !was_blocked);
  if (predecessor == nullptr) ResolveDependency(*access.node);
}

void DependencyGraph::ReleaseSuccessorsInBatcher(OpNode& node) {
  for (auto next = node.successors.begin(); next != node.successors.end();) {
    OpNode::Access& successor = *next++;
    if (StreamOrders(node, *successor.node)) ReplacePredecessor(successor);
  }
}

// Marks as urgent the nodes that `access` waits for. Searches stop at urgent
// nodes, so a chain is walked once. FindPredecessor marks missed nodes later.
void DependencyGraph::PromotePredecessors(OpNode::Access& access) {
  const auto promote = [this](ConflictIndex::Access& earlier) {
    OpNode& node = NodeOf(earlier);
    if (std::exchange(node.urgent, true)) return false;
    if (node.is_linked()) {
      node.unlink();
      ready_.push_back(node);
    }
    for (OpNode::Access* own : {&node.read, &node.write}) {
      if (own->predecessor != nullptr) accesses_to_visit_.push_back(own);
    }
    return true;
  };
  accesses_to_visit_ = {&access};
  while (!accesses_to_visit_.empty()) {
    const OpNode::Access& next = *accesses_to_visit_.back();
    accesses_to_visit_.pop_back();
    index_.VisitEarlier(next, next.next_piece, promote);
  }
}

}  // namespace berth::internal
