#ifndef BERTH_CORE_LEAK_H_
#define BERTH_CORE_LEAK_H_

#include <atomic>
#include <utility>

namespace berth::internal {

// Keeps `object` until the process ends, for memory that a GPU may still be
// using. It stays reachable, so leak checkers do not report it. Thread-safe.
template <typename T>
void LeakOnPurpose(T object) {
  struct Node {
    T object;
    Node* next = nullptr;
  };
  static constinit std::atomic<Node*> head = nullptr;
  auto* const node = new Node{std::move(object)};
  node->next = head.exchange(node);
}

}  // namespace berth::internal

#endif  // BERTH_CORE_LEAK_H_
