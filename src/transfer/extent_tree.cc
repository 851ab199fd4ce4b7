#include "transfer/extent_tree.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/hash/hash.h"

namespace berth::internal {
namespace {

using TreeNode = ExtentTree::Node;

bool IsLeftOf(const TreeNode& a, const TreeNode& b) {
  if (a.extent.begin != b.extent.begin) return a.extent.begin < b.extent.begin;
  return a.serial != b.serial ? a.serial < b.serial : std::less()(&a, &b);
}

// The treap's heap order. It decides the tree's shape, and never a result.
bool IsAbove(const TreeNode* a, const TreeNode* b) {
  const absl::Hash<const void*> priority;
  return priority(a) > priority(b);
}

}  // namespace

TreeNode* ExtentTree::Insert(Node* root, Node& node) {
  if (root == nullptr) {
    node.left_ = node.right_ = nullptr;
    return Summarise(&node);
  }
  const bool goes_left = IsLeftOf(node, *root);
  Node*& child = goes_left ? root->left_ : root->right_;
  child = Insert(child, node);
  if (child == &node && IsAbove(&node, root)) {
    child = std::exchange(goes_left ? node.right_ : node.left_, root);
    Summarise(root);
    return Summarise(&node);
  }
  root->highest_end_ = std::max(root->highest_end_, node.extent.end);
  root->lowest_serial_ = std::min(root->lowest_serial_, node.serial);
  root->highest_serial_ = std::max(root->highest_serial_, node.serial);
  return root;
}

TreeNode* ExtentTree::Erase(Node* root, Node& node) {
  if (root == &node) return Join(node.left_, node.right_);
  Node*& child = IsLeftOf(node, *root) ? root->left_ : root->right_;
  child = Erase(child, node);
  return Summarise(root);
}

TreeNode* ExtentTree::Join(Node* left, Node* right) {
  if (left == nullptr) return right;
  if (right == nullptr) return left;
  if (IsAbove(left, right)) {
    left->right_ = Join(left->right_, right);
    return Summarise(left);
  }
  right->left_ = Join(left, right->left_);
  return Summarise(right);
}

TreeNode* ExtentTree::Summarise(Node* root) {
  uintptr_t end = root->extent.end;
  uint64_t lowest = root->serial;
  uint64_t highest = root->serial;
  for (const Node* child : {root->left_, root->right_}) {
    if (child == nullptr) continue;
    end = std::max(end, child->highest_end_);
    lowest = std::min(lowest, child->lowest_serial_);
    highest = std::max(highest, child->highest_serial_);
  }
  root->highest_end_ = end;
  root->lowest_serial_ = lowest;
  root->highest_serial_ = highest;
  return root;
}

template <typename Take>
void ExtentTree::Search(Node* root, Extent extent, const uint64_t& floor,
                        uint64_t before, const Take& take) {
  while (root != nullptr && root->highest_end_ > extent.begin &&
         root->lowest_serial_ < before && root->highest_serial_ > floor) {
    if (root->extent.begin >= extent.end) {
      root = root->left_;
      continue;
    }
    if (root->extent.end > extent.begin && root->serial < before &&
        root->serial > floor) {
      take(root);
    }
    // Search the higher-serial subtree first, as a match can prune the other.
    Node* first = root->right_;
    Node* second = root->left_;
    if (first != nullptr && second != nullptr &&
        first->highest_serial_ < second->highest_serial_) {
      std::swap(first, second);
    }
    Search(first, extent, floor, before, take);
    root = second;
  }
}

TreeNode* ExtentTree::Latest(Extent extent, uint64_t before, Node* best) const {
  uint64_t floor = best == nullptr ? 0 : best->serial;
  Search(root_, extent, floor, before, [&](Node* node) {
    best = node;
    floor = node->serial;
  });
  return best;
}

void ExtentTree::CollectLatest(Extent extent, uint64_t before, size_t count,
                               std::vector<Node*>& latest) const {
  uint64_t floor = latest.size() == count ? latest.front()->serial : 0;
  Search(root_, extent, floor, before, [&](Node* node) {
    if (latest.size() == count) {
      std::pop_heap(latest.begin(), latest.end(), IsLater);
      latest.pop_back();
    }
    latest.push_back(node);
    std::push_heap(latest.begin(), latest.end(), IsLater);
    if (latest.size() == count) floor = latest.front()->serial;
  });
}

}  // namespace berth::internal
