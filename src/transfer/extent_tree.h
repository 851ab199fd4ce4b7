#ifndef BERTH_TRANSFER_EXTENT_TREE_H_
#define BERTH_TRANSFER_EXTENT_TREE_H_

#include <cstdint>

#include "transfer/extent.h"

namespace berth::internal {

// An interval tree whose extents have serial numbers. It finds the latest
// extent that overlaps a given one without visiting the other overlaps. It is
// a treap, ordered by first address. Not thread-safe.
class ExtentTree {
 public:
  // Lives in its owner, and must not move while it is in a tree.
  class Node {
   public:
    Extent extent;
    // Not 0.
    uint64_t serial = 0;

   private:
    friend class ExtentTree;

    Node* left_ = nullptr;
    Node* right_ = nullptr;
    // Over the subtree that this node is the root of.
    uintptr_t highest_end_ = 0;
    uint64_t lowest_serial_ = 0;
    uint64_t highest_serial_ = 0;
  };

  bool empty() const { return root_ == nullptr; }
  void Insert(Node& node) { root_ = Insert(root_, node); }
  void Erase(Node& node) { root_ = Erase(root_, node); }

  // Of `best`, which may be null, and the nodes that overlap `extent` and have
  // a serial below `before`: the one with the highest serial.
  Node* Latest(Extent extent, uint64_t before, Node* best) const {
    return Latest(root_, extent, before, best);
  }

 private:
  // Each of these takes the root of a subtree, and returns its new root.
  static Node* Insert(Node* root, Node& node);
  static Node* Erase(Node* root, Node& node);
  static Node* Join(Node* left, Node* right);
  static Node* Summarise(Node* root);

  static Node* Latest(Node* root, Extent extent, uint64_t before, Node* best);

  Node* root_ = nullptr;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_EXTENT_TREE_H_
