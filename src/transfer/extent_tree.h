#ifndef BERTH_TRANSFER_EXTENT_TREE_H_
#define BERTH_TRANSFER_EXTENT_TREE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/extent.h"

namespace berth::internal {

// An interval tree whose extents have serial numbers. It is a treap, ordered by
// start address. A search for the latest overlap skips subtrees whose serials
// are all out of range, so it visits few nodes unless `before` falls in the
// middle of many overlaps. Not thread-safe.
class ExtentTree {
 public:
  // Owned by the caller, and must not move while in a tree.
  class Node {
   public:
    Extent extent;
    // Higher for later extents. Must not be 0.
    uint64_t serial = 0;

   private:
    friend class ExtentTree;

    Node* left_ = nullptr;
    Node* right_ = nullptr;
    // The extremes over this node's subtree.
    uintptr_t highest_end_ = 0;
    uint64_t lowest_serial_ = 0;
    uint64_t highest_serial_ = 0;
  };

  bool empty() const { return root_ == nullptr; }
  size_t size() const { return size_; }
  uint64_t highest_serial() const {
    return empty() ? 0 : root_->highest_serial_;
  }
  void Insert(Node& node) {
    root_ = Insert(root_, node);
    ++size_;
  }
  void Erase(Node& node) {
    root_ = Erase(root_, node);
    --size_;
  }

  // Returns the node with the highest serial below `before` that overlaps
  // `extent`. Returns `best` (maybe null) if no such node is later than `best`.
  Node* Latest(Extent extent, uint64_t before, Node* best) const;
  // Like Latest, but collects the `count` highest serials. `latest` is a heap
  // ordered by IsLater, and may already hold nodes of another tree.
  void CollectLatest(Extent extent, uint64_t before, size_t count,
                     std::vector<Node*>& latest) const;
  static bool IsLater(const Node* a, const Node* b) {
    return a->serial > b->serial;
  }

 private:
  // Each of these takes the root of a subtree, and returns its new root.
  static Node* Insert(Node* root, Node& node);
  static Node* Erase(Node* root, Node& node);
  static Node* Join(Node* left, Node* right);
  static Node* Summarise(Node* root);

  // Calls `take` with the overlaps whose serial is above `floor` and below
  // `before`. `take` may raise `floor` to prune the search.
  template <typename Take>
  static void Search(Node* root, Extent extent, const uint64_t& floor,
                     uint64_t before, const Take& take);

  Node* root_ = nullptr;
  size_t size_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_EXTENT_TREE_H_
